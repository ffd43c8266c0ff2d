"""Combines the rows that have equal ids, with no scatter: by a sort, and then by doubling."""

from typing import NamedTuple

from lowering.hlo import build, indexing
from lowering.hlo.dtypes import PRED
from lowering.hlo.graph import Computation, Instruction, full
from lowering.passes.legalize.forms.lanes import Lanes, applied, sliced


class Runs(NamedTuple):
    ids: Instruction  # sorted
    totals: Lanes  # each row combined with the earlier ones of its id
    is_last: Instruction  # of its id, so that its total is the whole one


def combined_by_id(ids: Instruction, lanes: Lanes, body: Computation) -> Runs:
    """Rows are combined in their order. The narrower the range of `ids`, the cheaper the sort."""
    (count,) = ids.dims
    keys, order = build.sort([ids], build.iota([count]))
    totals = [indexing.gather(lane, [0], [order]) for lane in lanes]

    def equals_later(distance: int) -> Instruction:
        earlier = build.slice_along(keys, 0, 0, count - distance)
        return earlier.eq(build.slice_along(keys, 0, distance, count))

    for distance in (2**step for step in range((count - 1).bit_length())):
        later, is_same = sliced(totals, 0, distance, count), equals_later(distance)
        joined = applied(body, sliced(totals, 0, 0, count - distance), later)
        parts = zip(sliced(totals, 0, 0, distance), joined, later, strict=True)
        totals = [build.concatenate([top, build.select_rows(is_same, a, b)]) for top, a, b in parts]
    end = full((1,), True, PRED)
    return Runs(keys, totals, build.concatenate([~equals_later(1), end]) if count > 1 else end)
