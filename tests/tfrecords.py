"""Writes TFRecord files from the format's description, with neither TensorFlow nor protobuf."""

import struct

import google_crc32c


def varint(number):
    number %= 1 << 64
    return bytes([number]) if number < 128 else bytes([number & 127 | 128]) + varint(number >> 7)


def field(number, payload):
    return bytes([number << 3 | 2]) + varint(len(payload)) + payload


def feature(values, packed=True):
    """An empty list is of integers, and None is a feature of no kind."""
    if values is None:
        return b""
    if values and isinstance(values[0], bytes):
        return field(1, b"".join(field(1, value) for value in values))
    floats = values and isinstance(values[0], float)
    parts = [struct.pack("<f", value) if floats else varint(value) for value in values]
    tag = b"\x0d" if floats else b"\x08"
    return field(2 if floats else 3, field(1, b"".join(parts)) if packed else b"".join(tag + part for part in parts))


def example(features, lists=None, packed=True):
    def entries(pairs):
        return b"".join(field(1, field(1, key.encode()) + field(2, value)) for key, value in pairs)

    context = field(1, entries((key, feature(values, packed)) for key, values in features.items()))
    steps = [(key, b"".join(field(1, feature(step)) for step in steps)) for key, steps in (lists or {}).items()]
    return context + (field(2, entries(steps)) if lists else b"")


def checked(data):
    crc = google_crc32c.value(data)
    return data + struct.pack("<I", ((crc >> 15 | crc << 17) + 0xA282EAD8) % (1 << 32))


def framed(records):
    return b"".join(checked(struct.pack("<Q", len(record))) + checked(record) for record in records)
