"""Giving each rank its batches, in equal steps, and resuming on another number of ranks."""
