"""What importing the package does. torch is imported late, once its version is checked."""

import functools
import importlib
import sys
from pathlib import Path
from typing import Any

from xla_ext import _environment
from xla_ext._settings import settings
from xla_ext._version import __version__


def is_command_line() -> bool:
    """Whether the import is the start of our own command, which loads torch only if it needs it."""
    program = next(iter(sys.argv), "")
    if program == "-m":  # Python is still looking for the module, which is the option before argv's
        return sys.orig_argv[-len(sys.argv)].removeprefix("-m") == "xla_ext"
    return Path(program).name == "xla-ext"


@functools.cache
def activate() -> None:
    chosen = settings()
    versions = {
        package: getattr(sys.modules.get(package), "__version__", None)
        or _environment.installed_version(package)
        for package in ("torch", "torch_xla")
    }
    if problem := _environment.version_problem(versions):
        raise ImportError(problem)
    try:
        importlib.import_module("torch_xla")
    except ImportError as error:
        raise ImportError(_environment.import_problem(error) or str(error)) from error

    from xla_ext._configuration import configure, require_known_rules
    from xla_ext._kernels.registry import OPS
    from xla_ext.interposer import registration

    require_known_rules(configure(chosen, registration.device_type()), OPS)
    registration.install(chosen)
    patch()
    importlib.import_module("xla_ext.ops")


def patch() -> None:
    """Puts xla-ext's lowerings in place of torch_xla's. Importing the package does this."""
    from xla_ext._kernels import dispatch, registry

    dispatch.install([op for name, op in registry.OPS.items() if name not in settings().disable])


def unpatch() -> None:
    """Gives torch_xla its own lowerings back. Downcasting belongs to the device, and stays."""
    from xla_ext._kernels import dispatch

    dispatch.uninstall()


def status() -> dict[str, Any]:
    """What is in force, as plain data. It does not start the device."""
    from xla_ext._configuration import configure
    from xla_ext._kernels import dispatch, registry
    from xla_ext.interposer import registration

    device = registration.device_type()
    configuration = configure(settings(), device)
    return {
        "version": __version__,
        "device": device,
        "backend": configuration.profile.name,
        "downcast": configuration.downcast,
        "interposer": configuration.needs_interposer,
        "patched": dispatch.is_installed(),
        "ops": {name: name in dispatch.installed_names() for name in registry.OPS},
        "rules": configuration.rules,
    }


def report(*, clear: bool = False) -> dict[str, Any]:
    """What has been done to the programs compiled so far, as plain data. `clear` starts afresh.

    Source lines and torch ops are known only under XLA_HLO_DEBUG=1.
    """
    from xla_ext import _report

    return _report.report(clear)
