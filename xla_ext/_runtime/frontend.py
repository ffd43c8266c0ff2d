"""What the runtime asks of the framework whose programs it rewrites."""

from collections.abc import Callable
from typing import NamedTuple

from lowering.passes.context import Mode


class Frontend(NamedTuple):
    current_mode: Callable[[], Mode]
    hlo_as_text: Callable[[bytes], str]
