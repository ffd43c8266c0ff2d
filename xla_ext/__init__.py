"""Run PyTorch/XLA models on backends with no 64-bit types. Importing this patches torch_xla.

The names in `__all__` are the public interface; everything else may change.
"""

import typing

from xla_ext import _activation
from xla_ext._activation import patch, report, status, unpatch
from xla_ext._version import __version__

if typing.TYPE_CHECKING:
    from xla_ext import ops

__all__ = ["__version__", "ops", "patch", "report", "status", "unpatch"]

_activation.on_import()
