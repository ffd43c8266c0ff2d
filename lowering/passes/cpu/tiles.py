"""Writes scatters as one loop, which computes their rows a tile at a time, within the cache."""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

from lowering.hlo import build, indexing
from lowering.hlo.dtypes import S32
from lowering.hlo.graph import Instruction, full, skip_through
from lowering.passes.analysis.row_updates import RowUpdates, rows_at, written_as
from lowering.passes.cpu.storing import stored

_STORED = ("get-tuple-element", "parameter", "scatter")


class Recipe(NamedTuple):
    """How to compute any tile of a matrix."""

    compute: Callable[["Tile"], Instruction]
    inputs: tuple[Instruction, ...] = ()  # what the loop must carry for it
    streams: frozenset[Instruction] = frozenset()  # the inputs that are as large as the matrix
    saves_a_buffer: bool = True


class Tile(NamedTuple):
    start: Instruction
    dims: tuple[int, int]
    carried: dict[Instruction, Instruction]
    old_rows: dict[Instruction, Instruction]  # of each table that is written
    computed: dict[Instruction, Instruction]

    def rows_of(self, x: Instruction) -> Instruction:
        return build.rows_from(self.carried[x], self.start, self.dims[0])


def loop(
    scatters: Sequence[Instruction], ids: Instruction, recipes: Sequence[Recipe], tile_size: int
) -> list[Instruction]:
    """The results of scatters with the same ids and widths."""
    count, width = ids.dims[0], math.prod(scatters[0].dims[1:])
    height = min(max(tile_size // width, 1), count)
    inputs = list(dict.fromkeys([ids, *(x for recipe in recipes for x in recipe.inputs)]))
    written = [x.operands[0] for x in scatters]

    def step(done: Instruction, *state: Instruction) -> list[Instruction]:
        tables, carried = state[: len(written)], state[len(written) :]
        # XLA widens a bf16 array to slice it, and would do that once, whole, before the loop.
        varying = build.barrier(build.make_tuple([build.minimum(done, count - height), *carried]))
        start, *arrays = build.elements(varying)
        tile = Tile(start, (height, width), dict(zip(inputs, arrays, strict=True)), {}, {})
        for key, table in zip(written, tables, strict=True):
            rows = build.reshape(rows_at(table, tile.rows_of(ids)), tile.dims)
            # Fused into another table's update, the read might come after this table's write.
            # Fused with a small float's casts, it would have fewer rows on their way at once.
            is_fused = len(written) == 1 and table.dtype.bits >= 32
            tile.old_rows[key] = rows if is_fused else stored(rows)
        # The last tile may overlap the one before it.
        places = build.select(build.iota([height]) >= done - start, tile.rows_of(ids), -1)
        values = (build.reshape(x.compute(tile), [height, *tables[0].dims[1:]]) for x in recipes)
        updates = (RowUpdates(places, rows) for rows in values)
        return [done + height, *map(written_as, scatters, tables, updates), *carried]

    start = [full((), 0, S32), *written, *inputs]
    return build.while_loop(start, lambda done, *_: done < count, step)[1 : len(written) + 1]


class Planner:
    """Sees every array that is as large as the updates as a matrix with a row for each id."""

    def __init__(
        self, scatters: Sequence[Instruction], count: int, opcodes: frozenset[str], streams: int
    ) -> None:
        """It takes over only `opcodes`, and only where they read at most so many `streams`."""
        self._written = {x.operands[0] for x in scatters}
        self._count, self._width = count, math.prod(scatters[0].dims[1:])
        self._opcodes, self._most_streams = opcodes, streams
        self.known: dict[Instruction, Recipe] = {}

    def recipe(self, x: Instruction, steps: int) -> Recipe:
        x, found = skip_through(x, "reshape"), None
        if x in self.known:
            return self.known[x]
        if x.opcode == "broadcast":
            found = self._spread(x)
        elif x.opcode == "gather":
            found = self._looked_up(x)
        elif x.opcode in self._opcodes and steps and all(y.dims == x.dims for y in x.operands):
            found = self._elementwise(x, steps)
        self.known[x] = found or self._read(x)
        return self.known[x]

    def _read(self, x: Instruction) -> Recipe:
        matrix = build.reshape(x, [self._count, self._width])
        return Recipe(
            lambda tile: tile.rows_of(matrix), (matrix,), frozenset({x}), saves_a_buffer=False
        )

    def _elementwise(self, x: Instruction, steps: int) -> Recipe | None:
        parts = [self.recipe(y, steps - 1) for y in x.operands]
        streams = frozenset().union(*(part.streams for part in parts))
        # XLA would fuse what computes them, and store only the result.
        if len(streams) > self._most_streams:
            return None

        def compute(tile: Tile) -> Instruction:
            if x not in tile.computed:
                operands = [part.compute(tile) for part in parts]
                shape = operands[0].shape.with_dtype(x.dtype)
                tile.computed[x] = x.replace(shape=shape, operands=operands)
            return tile.computed[x]

        inputs = dict.fromkeys(y for part in parts for y in part.inputs)
        return Recipe(compute, tuple(inputs), streams)

    def _spread(self, x: Instruction) -> Recipe | None:
        """A scalar, one value for each row, or one for each column."""
        (source,), axes = x.operands, list(x.attributes.dimensions)
        flat, size = build.flatten(source) if axes else source, source.shape.size
        if axes and axes == list(range(source.rank)) and size == self._count:
            return Recipe(lambda tile: build.broadcast(tile.rows_of(flat), tile.dims, [0]), (flat,))
        if not axes or (axes == list(range(x.rank - source.rank, x.rank)) and size == self._width):
            return Recipe(lambda tile: build.expand(tile.carried[flat], tile.dims), (flat,))
        return None

    def _looked_up(self, x: Instruction) -> Recipe | None:
        table, indices = x.operands
        if not indexing.gathers_rows(x) or indices.shape.size != self._count:
            return None
        # XLA would copy a table that the loop also writes, and store one that is computed.
        is_costly = table.opcode not in _STORED and table.shape.size > x.shape.size
        if table in self._written or is_costly:
            return None
        ids = build.flatten(indices)

        def compute(tile: Tile) -> Instruction:
            rows = indexing.gather(tile.carried[table], [0], [tile.rows_of(ids)])
            return build.reshape(rows, tile.dims)

        return Recipe(compute, (table, ids))
