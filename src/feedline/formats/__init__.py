"""File formats: bytes in, records out."""
