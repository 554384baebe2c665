"""The inner modules of torchdata that programs import."""
