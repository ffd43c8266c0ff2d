"""XLA_EXT_DUMP: each program before and after the passes, with its report."""

import collections
import itertools
import json
import os
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path

from lowering.passes.context import Event
from xla_ext._runtime.reports import as_report
from xla_ext._runtime.settings import SettingError

_numbers = itertools.count()


def prepare(folder: Path) -> None:
    try:
        folder.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=folder).close()
    except OSError as error:
        raise SettingError(
            f"XLA_EXT_DUMP={folder} cannot be written ({error.strerror}); name a writable folder"
        ) from None


class Dump:
    """Writes `before` at once, so that it is there if a pass fails. The folder may be None."""

    def __init__(self, folder: Path | None, before: bytes, as_text: Callable[[bytes], str]) -> None:
        self._stem = folder and folder / f"{os.getpid()}-{next(_numbers):04}"
        self._as_text = as_text
        if self._stem:
            _write(self._stem.with_suffix(".before.hlo"), as_text(before))

    def finish(self, after: bytes, events: collections.Counter[Event]) -> None:
        if self._stem:
            _write(self._stem.with_suffix(".after.hlo"), self._as_text(after))
            _write(
                self._stem.with_suffix(".report.json"), json.dumps(as_report(events, 1), indent=2)
            )


def _write(path: Path, text: str) -> None:
    # A full disk must not fail the compile, which would destroy the pending tensors.
    try:
        path.write_text(text)
    except OSError as error:
        print(f"xla-ext: cannot write {path}: {error.strerror}", file=sys.stderr)
