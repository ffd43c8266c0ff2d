"""Finds the element of a given rank by counting, which is many times as fast as a sort."""

from lowering.hlo import build
from lowering.hlo.dtypes import F32, F64, S32, U32, U64
from lowering.hlo.graph import Instruction, full
from lowering.ops.checked_indexing import gather_within_rows
from lowering.ops.sorting import is_nan, keys_of, order_of

_SIGN = 2**31


def one_of_each_row(rows: Instruction, places: Instruction) -> Instruction:
    chosen = gather_within_rows(rows, build.reshape(places, (*places.dims, 1)))
    return build.reshape(chosen, places.dims)


def place_of_rank(rows: Instruction, ranks: Instruction) -> Instruction:
    """Where the element is that a stable sort of each row would put at its rank."""
    if rows.dtype is F64:  # which may be stored as a pair, whose bits have no order
        return one_of_each_row(order_of(keys_of(rows)), ranks)
    keys, length = _unsigned_keys(rows), rows.dims[-1]
    found = _key_of_rank(keys, ranks, keys.dtype.bits)
    places = build.iota(rows.dims, rows.rank - 1, U32)
    ties = build.select(keys.eq(_along_rows(found, keys)), places, length)
    place = _key_of_rank(ties, ranks - _count_below(keys, found), length.bit_length())
    return build.convert(place, S32)


def _unsigned_keys(x: Instruction) -> Instruction:
    """In the order of `x`, with both zeros equal and NaN the greatest."""
    if not x.dtype.is_float:
        work = U64 if x.dtype.bits == 64 else U32
        return build.convert(x, work) + -x.dtype.min
    bits = build.bitcast(build.convert(x, F32), U32)
    keys = build.select(bits > _SIGN, bits.like(0) - bits, bits | _SIGN)
    return build.select(is_nan(x), U32.max, keys)


def _key_of_rank(keys: Instruction, ranks: Instruction, bits: int) -> Instruction:
    """The greatest number that has no more keys below it than the rank, found a bit at a time."""

    def step(
        trip: Instruction,
        found: Instruction,
        bit: Instruction,
        keys: Instruction,
        ranks: Instruction,
    ) -> list[Instruction]:
        tried = found | bit
        found = build.select(_count_below(keys, tried) <= ranks, tried, found)
        return [trip + 1, found, bit >> 1, keys, ranks]

    nothing, highest = full(ranks.dims, 0, keys.dtype), full((), 1 << bits - 1, keys.dtype)
    start = [full((), 0, S32), nothing, highest, keys, ranks]
    return build.while_loop(start, lambda trip, *_: trip < bits, step)[1]


def _count_below(keys: Instruction, limits: Instruction) -> Instruction:
    return build.reduce(build.convert(keys < _along_rows(limits, keys), S32), "add", [limits.rank])


def _along_rows(x: Instruction, rows: Instruction) -> Instruction:
    return build.broadcast(x, rows.dims, range(x.rank))
