"""How the commands talk to the user."""

import json
import os
import sys
from collections.abc import Sequence
from typing import Any, TextIO


class InputError(Exception):
    """The user's input or set-up is at fault. Shown in one message, with exit status 2."""


def pass_or_fail(is_good: bool, good: str = "ok", bad: str = "FAILED") -> str:
    word = good if is_good else bad
    has_colour = sys.stdout.isatty() and not os.environ.get("NO_COLOR")
    return f"\033[{32 if is_good else 31}m{word}\033[0m" if has_colour else word


def print_table(rows: Sequence[Sequence[object]], file: TextIO | None = None) -> None:
    """The last column is not padded, so it may have colour."""
    cells = [[str(cell) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    for *leading, last in cells:
        print("  ".join([*map(str.ljust, leading, widths), last]).rstrip(), file=file)


def print_json(report: dict[str, Any], file: TextIO | None = None) -> None:
    print(json.dumps(report, indent=2, allow_nan=False), file=file)


def activate() -> None:
    """What `import xla_ext` does outside the command line."""
    from xla_ext import _activation

    try:
        _activation.activate()
    except ImportError as error:
        raise InputError(f"{error} ('xla-ext doctor' says more)") from None
