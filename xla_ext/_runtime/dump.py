"""XLA_EXT_DUMP: each program before and after the passes, with its report."""

import contextlib
import itertools
import json
import os
import sys
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path

from lowering.passes.context import Context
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


@contextlib.contextmanager
def dumping(
    folder: Path | None, before: bytes, context: Context, as_text: Callable[[bytes], str]
) -> Iterator[Callable[[bytes], None]]:
    """Dumps `before` at once, so that it is there if a pass fails. Call the result with `after`."""
    if folder is None:
        yield lambda _: None
        return
    stem = f"{os.getpid()}-{next(_numbers):04}"
    _write(folder / f"{stem}.before.hlo", as_text(before))
    yield lambda after: _write(folder / f"{stem}.after.hlo", as_text(after))
    _write(folder / f"{stem}.report.json", json.dumps(as_report(context.events, 1), indent=2))


def _write(path: Path, text: str) -> None:
    # A full disk must not fail the compile, which would destroy the pending tensors.
    try:
        path.write_text(text)
    except OSError as error:
        print(f"xla-ext: cannot write {path}: {error.strerror}", file=sys.stderr)
