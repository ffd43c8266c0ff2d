"""What the import does, and the package's functions. torch loads once its version is checked."""

import contextlib
import functools
import importlib
import importlib.util
import sys
from pathlib import Path
from typing import Any

from xla_ext._runtime.settings import settings


def on_import() -> None:
    if not _is_command_line() and _has_torch():
        activate()


def _has_torch() -> bool:
    """Without it there is nothing to patch, and the functions below say what to install."""
    with contextlib.suppress(ImportError):
        return importlib.util.find_spec("torch") is not None
    return False


def _is_command_line() -> bool:
    """Whether the import is the start of our own command, which loads torch only if it needs it."""
    program = next(iter(sys.argv), "")
    if program == "-m":  # Python is still looking for the module, which is the option before argv's
        return sys.orig_argv[-len(sys.argv)].removeprefix("-m") == "xla_ext"
    return Path(program).name == "xla-ext"


@functools.cache
def activate() -> None:
    settings()  # a mistake in them is found sooner than torch loads
    from xla_ext._frontends.torch import environment

    environment.import_torch_xla()
    from xla_ext._frontends.torch import activation

    activation.activate()
    importlib.import_module("xla_ext.ops")


def patch() -> None:
    """Puts xla-ext's lowerings in place of torch_xla's. Importing the package does this."""
    _frontend().patch()


def unpatch() -> None:
    """Gives torch_xla its own lowerings back. Downcasting belongs to the device, and stays."""
    _frontend().unpatch()


def status() -> dict[str, Any]:
    """What is in force, as plain data. It does not start the device."""
    return dict(_frontend().status())


def report(*, clear: bool = False) -> dict[str, Any]:
    """What has been done to the programs compiled so far, as plain data. `clear` starts afresh.

    Source lines and torch ops are known only under XLA_HLO_DEBUG=1.
    """
    return dict(_frontend().report(clear))


def _frontend() -> Any:
    activate()
    return importlib.import_module("xla_ext._frontends.torch.activation")
