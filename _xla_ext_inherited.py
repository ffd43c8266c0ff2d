"""Undoes, in a child process, the PJRT_DEVICE that xla-ext sets until the CPU device has started.

torch_xla loads this through an entry point. It stands outside the package because a child that
does not import xla_ext must stay stock.
"""

import os

from torch_xla.experimental.plugins import DevicePlugin

# torch_xla bypasses plugins for "CPU", and its Python side reads this name up to the underscore.
CPU_ALIAS = "CPU_XLA_EXT"


class Plugin(DevicePlugin):
    def __init__(self) -> None:
        super().__init__()
        if os.environ.get("PJRT_DEVICE") == CPU_ALIAS:
            os.environ["PJRT_DEVICE"] = "CPU"
