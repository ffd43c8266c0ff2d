"""Conditions that xla-ext cannot work under, each with its remedy."""

import os
from importlib import metadata

SUPPORTED_SERIES = "2.9"


def version_problem(versions: dict[str, str | None]) -> str | None:
    """`versions` maps torch and torch_xla to what is installed."""
    for package, version in versions.items():
        if version is None or version.split(".")[:2] != SUPPORTED_SERIES.split("."):
            found = f"{version} is installed" if version else "it is not installed"
            return (
                f"xla-ext needs {package} {SUPPORTED_SERIES}, but {found}. Run: pip install "
                f"'torch=={SUPPORTED_SERIES}.*' 'torch_xla=={SUPPORTED_SERIES}.*'"
            )
    return None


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
