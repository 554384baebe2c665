"""Fast data loading for PyTorch: the same batches for any worker count, and exact resume."""

import lazy_loader

# The public names are in __init__.pyi, and each is imported at its first use.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
