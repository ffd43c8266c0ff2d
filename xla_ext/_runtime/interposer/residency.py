"""When residency.c unloads executables, which on a CPU each hold memory mappings."""

from pathlib import Path

from lowering.hlo import build
from lowering.hlo.codec import write_module
from lowering.hlo.module import Module
from lowering.hlo.shapes import tuple_shape

_LIMIT = Path("/proc/sys/vm/max_map_count")


def thresholds(on_cpu: bool, may_stand_in: bool) -> tuple[int, int]:
    """From the first on, new programs can be unloaded, and from the second on they are."""
    limit = int(_LIMIT.read_text()) if on_cpu and _LIMIT.exists() else 0
    return limit // 3 if may_stand_in else 0, limit * 2 // 3


def are_mappings_scarce() -> bool:
    most = thresholds(on_cpu=True, may_stand_in=False)[1]
    return 0 < most < Path("/proc/self/maps").read_bytes().count(b"\n")


def stand_in() -> bytes:
    """A program with no kernel. Its parameter lets it compile with arguments in a tuple or not."""
    return write_module(Module(build.computation("stand_in", [tuple_shape([])], lambda _: [])))
