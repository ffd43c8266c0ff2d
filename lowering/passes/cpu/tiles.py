"""Computes a scatter's rows a tile at a time, in a loop, so that they never leave the cache.

Otherwise rows that are only scaled, cast, spread or looked up would fill a buffer of their own.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

from lowering.hlo import build, indexing
from lowering.hlo.dtypes import S32
from lowering.hlo.graph import Instruction, full, skip_through
from lowering.passes.analysis.row_updates import RowUpdates, written_as
from lowering.passes.cpu.widening import is_widened

_TILE_ELEMENTS = 2**18
_LEAST_ELEMENTS = 2**20
# Little of the loop runs in parallel, so it takes over only work that memory limits.
_LIGHT = frozenset({"add", "bitcast-convert", "convert", "multiply", "negate", "select"})
_MOST_STEPS = 8
_STORED = ("get-tuple-element", "parameter", "scatter")


class _Recipe(NamedTuple):
    """How to compute any tile of a matrix."""

    compute: Callable[["_Tile"], Instruction]
    inputs: tuple[Instruction, ...]  # what the loop must carry for it
    streams: frozenset[Instruction] = frozenset()  # the inputs that are as large as the matrix
    saves_a_buffer: bool = True


class _Tile(NamedTuple):
    start: Instruction
    dims: tuple[int, int]
    carried: dict[Instruction, Instruction]

    def rows_of(self, x: Instruction) -> Instruction:
        return build.rows_from(self.carried[x], self.start, self.dims[0])


def tiled_write(x: Instruction, updates: RowUpdates) -> Instruction | None:
    if x.rank < 2 or updates.values.shape.size < _LEAST_ELEMENTS:
        return None
    if is_widened(x.dtype):  # the whole table, for each tile
        return None
    recipe = _Planner(x.operands[0], updates).recipe(updates.values, _MOST_STEPS)
    return _loop(x, updates, recipe) if recipe.saves_a_buffer else None


def _loop(scatter: Instruction, updates: RowUpdates, recipe: _Recipe) -> Instruction:
    count, width = updates.ids.dims[0], math.prod(scatter.dims[1:])
    height = min(max(_TILE_ELEMENTS // width, 1), count)
    inputs = list(dict.fromkeys([updates.ids, *recipe.inputs]))

    def step(done: Instruction, table: Instruction, *carried: Instruction) -> list[Instruction]:
        # XLA widens a bf16 array to slice it, and would do that once, whole, before the loop.
        varying = build.barrier(build.make_tuple([build.minimum(done, count - height), *carried]))
        start, *arrays = build.elements(varying)
        tile = _Tile(start, (height, width), dict(zip(inputs, arrays, strict=True)))
        # The last tile may overlap the one before it.
        ids = build.select(build.iota([height]) >= done - start, tile.rows_of(updates.ids), -1)
        values = build.reshape(recipe.compute(tile), [height, *table.dims[1:]])
        return [done + height, written_as(scatter, table, RowUpdates(ids, values)), *carried]

    start = [full((), 0, S32), scatter.operands[0], *inputs]
    return build.while_loop(start, lambda done, *_: done < count, step)[1]


class _Planner:
    """Sees every array that is as large as the updates as a matrix with a row for each id."""

    def __init__(self, written: Instruction, updates: RowUpdates) -> None:
        self._written = written
        self._count, self._width = updates.ids.dims[0], math.prod(written.dims[1:])
        self._stored: dict[Instruction, _Recipe] = {}

    def recipe(self, x: Instruction, steps: int) -> _Recipe:
        x, found = skip_through(x, "reshape"), None
        if x.opcode == "broadcast":
            found = self._spread(x)
        elif x.opcode == "gather":
            found = self._looked_up(x)
        elif x.opcode in _LIGHT and steps and all(y.dims == x.dims for y in x.operands):
            found = self._elementwise(x, steps)
        return found or self._read(x)

    def _read(self, x: Instruction) -> _Recipe:
        if x not in self._stored:
            matrix = build.reshape(x, [self._count, self._width])
            self._stored[x] = _Recipe(
                lambda tile: tile.rows_of(matrix), (matrix,), frozenset({x}), saves_a_buffer=False
            )
        return self._stored[x]

    def _elementwise(self, x: Instruction, steps: int) -> _Recipe | None:
        parts = [self.recipe(y, steps - 1) for y in x.operands]
        streams = frozenset().union(*(part.streams for part in parts))
        if len(streams) > 1:  # XLA would fuse what computes those, and store only the result
            return None

        def compute(tile: _Tile) -> Instruction:
            operands = [part.compute(tile) for part in parts]
            return x.replace(shape=operands[0].shape.with_dtype(x.dtype), operands=operands)

        return _Recipe(compute, tuple(y for part in parts for y in part.inputs), streams)

    def _spread(self, x: Instruction) -> _Recipe | None:
        """A scalar, one value for each row, or one for each column."""
        (source,), axes = x.operands, list(x.attributes.dimensions)
        flat, size = build.flatten(source) if axes else source, source.shape.size
        if axes and axes == list(range(source.rank)) and size == self._count:
            return _Recipe(
                lambda tile: build.broadcast(tile.rows_of(flat), tile.dims, [0]), (flat,)
            )
        if not axes or (axes == list(range(x.rank - source.rank, x.rank)) and size == self._width):
            return _Recipe(lambda tile: build.expand(tile.carried[flat], tile.dims), (flat,))
        return None

    def _looked_up(self, x: Instruction) -> _Recipe | None:
        table, indices = x.operands
        if not indexing.gathers_rows(x) or indices.shape.size != self._count:
            return None
        # XLA would copy a table that the loop also writes, and store one that is computed.
        is_costly = table.opcode not in _STORED and table.shape.size > x.shape.size
        if table is self._written or is_costly:
            return None
        ids = build.flatten(indices)

        def compute(tile: _Tile) -> Instruction:
            rows = indexing.gather(tile.carried[table], [0], [tile.rows_of(ids)])
            return build.reshape(rows, tile.dims)

        return _Recipe(compute, (table, ids))
