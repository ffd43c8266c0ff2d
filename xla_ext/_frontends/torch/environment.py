"""Conditions that xla-ext cannot work under, each with its remedy. It loads no torch itself."""

import importlib
import os
import re
import sys
from importlib import metadata

_OLDEST = (2, 8)
_REMEDY = "Run: pip install 'torch==2.9.*' 'torch_xla==2.9.*'"


def import_torch_xla() -> None:
    versions = {
        package: getattr(sys.modules.get(package), "__version__", None)
        or installed_version(package)
        for package in ("torch", "torch_xla")
    }
    if problem := version_problem(versions):
        raise ImportError(problem)
    try:
        importlib.import_module("torch_xla")
    except ImportError as error:
        raise ImportError(import_problem(error) or str(error)) from error


def version_problem(versions: dict[str, str | None]) -> str | None:
    """`versions` maps torch and torch_xla to what is installed.

    The two may differ: a vendor builds its torch_xla for a later torch.
    """
    for package, version in versions.items():
        if version is None or tuple(map(int, re.findall(r"\d+", version)[:2])) < _OLDEST:
            found = f"{version} is installed" if version else "it is not installed"
            return "xla-ext needs {} {}.{} or later, but {}. {}".format(
                package, *_OLDEST, found, _REMEDY
            )
    return None


def import_problem(error: ImportError) -> str | None:
    """What it means if importing torch_xla raised `error`, where that is known."""
    if "undefined symbol" not in str(error):
        return None
    versions = " and ".join(f"{name} {installed_version(name)}" for name in ("torch", "torch_xla"))
    return f"{versions} are not built for each other. {_REMEDY}, or use your vendor's pair."


def installed_version(package: str) -> str | None:
    try:
        return metadata.version(package)
    except metadata.PackageNotFoundError:
        return None


def stock_flag_problem() -> str | None:
    # torch_xla takes "true" and any nonzero number as on.
    value = os.environ.get("XLA_USE_32BIT_LONG", "").strip()
    if value.lower() in ("", "0", "false"):
        return None
    return (
        f"XLA_USE_32BIT_LONG={value} makes torch_xla wrap int64 values before xla-ext can check "
        "them. Unset it: XLA_EXT_DOWNCAST=1 takes its place."
    )
