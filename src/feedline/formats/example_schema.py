"""The protobuf messages of TensorFlow's examples, built at first use so that they fit any version of protobuf."""

from functools import cache
from types import SimpleNamespace

from feedline.core.errors import require

# Each message's fields, numbered from 1, as "name:type"; "*" repeats. On the wire a map is a list of entries, and an
# Example is a SequenceExample with no lists. A Feature is left as bytes until it is wanted.
_MESSAGES = {
    "Bytes": "*value:bytes",
    "Floats": "*value:float",
    "Integers": "*value:int64",
    "Feature": "bytes:Bytes floats:Floats integers:Integers",
    "Entry": "key:string value:bytes",
    "Features": "*entries:Entry",
    "Steps": "*steps:bytes",
    "ListEntry": "key:string value:Steps",
    "Lists": "*entries:ListEntry",
    "Example": "context:Features lists:Lists",
    # Protobuf merges a field that comes again but is not repeated, so these pool the entries of joined examples.
    "PooledEntries": "*keys:bytes *values:bytes",
    "PooledFeatures": "entries:PooledEntries",
    "Pool": "context:PooledFeatures *lists:bytes",
}


@cache
def messages() -> SimpleNamespace:
    """Each message's class, and `DecodeError`. They have a pool of their own, so they never clash with TensorFlow's."""
    descriptors, pools, factory, base = (
        require(f"google.protobuf.{module}", "tfrecord")
        for module in ("descriptor_pb2", "descriptor_pool", "message_factory", "message")
    )
    file = descriptors.FileDescriptorProto(name="example.proto", syntax="proto3")
    for name, fields in _MESSAGES.items():
        message = file.message_type.add(name=name, oneof_decl=[{"name": "kind"}] * (name == "Feature"))
        for number, field in enumerate(fields.split(), 1):
            field_name, kind = field.lstrip("*").split(":")
            message.field.add(
                name=field_name,
                number=number,
                label="LABEL_REPEATED" if field.startswith("*") else "LABEL_OPTIONAL",
                type="TYPE_MESSAGE" if kind in _MESSAGES else f"TYPE_{kind.upper()}",
                type_name=f".{kind}" if kind in _MESSAGES else None,
                oneof_index=0 if message.oneof_decl else None,
            )
    classes = factory.GetMessages([file], pools.DescriptorPool())
    return SimpleNamespace(**classes, DecodeError=base.DecodeError)
