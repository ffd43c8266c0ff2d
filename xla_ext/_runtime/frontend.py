"""What the runtime asks of the framework whose programs it rewrites."""

from collections.abc import Callable
from typing import NamedTuple

from lowering.passes.context import Mode
from xla_ext._runtime.failures.ledger import Reader


class Frontend(NamedTuple):
    current_mode: Callable[[], Mode]
    current_reader: Callable[[], Reader]
    hlo_as_text: Callable[[bytes], str]
