"""Gives no buffer to a scatter's rows that are only scaled, cast, spread or looked up."""

from lowering.hlo.graph import Instruction
from lowering.passes.analysis.row_updates import RowUpdates
from lowering.passes.cpu import tiles
from lowering.passes.cpu.widening import is_widened

# Little of the loop runs in parallel, so it takes over only work that memory limits.
LIGHT = frozenset({"add", "bitcast-convert", "convert", "multiply", "negate", "select"})
_TILE_ELEMENTS = 2**18
_LEAST_ELEMENTS = 2**20
_MOST_STEPS = 8


def is_worth_tiles(x: Instruction, updates: RowUpdates) -> bool:
    is_large = x.rank >= 2 and updates.values.shape.size >= _LEAST_ELEMENTS
    return is_large and not is_widened(x.dtype)  # the whole table, for each tile


def tiled_write(x: Instruction, updates: RowUpdates) -> Instruction | None:
    if not is_worth_tiles(x, updates):
        return None
    planner = tiles.Planner([x], updates.ids.dims[0], LIGHT, streams=1)
    recipe = planner.recipe(updates.values, _MOST_STEPS)
    if not recipe.saves_a_buffer:
        return None
    return tiles.loop([x], updates.ids, [recipe], _TILE_ELEMENTS)[0]
