"""What the runtime asks of the framework whose programs it rewrites."""

from collections.abc import Callable
from typing import NamedTuple

from lowering.passes.context import Mode
from xla_ext._runtime.failures.ledger import LEDGER, Ledger, Reader
from xla_ext._runtime.interposer.executable_cache import Folder


class Frontend(NamedTuple):
    mode_for: Callable[[bytes], Mode]  # takes a program's compile options
    current_reader: Callable[[], Reader]
    hlo_as_text: Callable[[bytes], str]
    cache_folder: Callable[[], Folder | None]
    ledger: Ledger = LEDGER  # which also says what copy of the library to use
    # If it asks nothing else of an executable, it can be given a stand-in for one.
    reads_only_code: bool = True
