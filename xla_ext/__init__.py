"""Run PyTorch/XLA models on backends with no 64-bit types. Importing this package patches torch_xla.

The names in `__all__` are the public interface; everything else may change.
"""

from xla_ext._activation import activate as _activate
from xla_ext._activation import patch, status, unpatch
from xla_ext._version import __version__

__all__ = ["__version__", "patch", "status", "unpatch"]

_activate()
