"""Reads, updates and writes the touched rows of a table and its optimizer's state in one loop.

Each row then comes from memory once. No id repeats, so no tile reads what another has written.
"""

import dataclasses
from collections.abc import Iterable, Sequence

from lowering.hlo import build, marks
from lowering.hlo.graph import Computation, Instruction, post_order
from lowering.hlo.module import Module
from lowering.hlo.rewrite import rewrite
from lowering.passes.analysis.row_updates import RowUpdates, ids_of_rows, rows_written_by
from lowering.passes.analysis.waiting_ids import without_waiting
from lowering.passes.context import Context
from lowering.passes.cpu import tiles
from lowering.passes.cpu.tiled_writes import LIGHT, is_worth_tiles

_ARITHMETIC = LIGHT | {"clamp", "divide", "maximum", "minimum", "rsqrt", "sqrt", "subtract"}
_TILE_ELEMENTS = 2**15
_MOST_STEPS = 24
_MOST_STREAMS = 2

_Group = dict[Instruction, RowUpdates]


def run(module: Module, context: Context) -> Module:
    entry = module.entry
    while replaced := next(filter(None, map(_in_one_loop, _groups(entry))), None):
        entry = rewrite(entry, replaced.get)
    return dataclasses.replace(module, entry=entry)


def _groups(entry: Computation) -> Iterable[_Group]:
    """The writes to the same rows of stored tables of one shape."""
    groups: dict[tuple[object, ...], _Group] = {}
    for x in entry.instructions:
        if x.opcode != "scatter" or x.operands[0].opcode != "parameter":
            continue
        updates = rows_written_by(x) if marks.mark_of(x, marks.DISTINCT) else None
        if updates and is_worth_tiles(x, updates):
            groups.setdefault((without_waiting(updates.ids), x.dims), {})[x] = updates
    return groups.values()


def _in_one_loop(group: _Group) -> dict[Instruction, Instruction] | None:
    scatters, all_ids = list(group), [updates.ids for updates in group.values()]
    tables, bare_ids = {x.operands[0] for x in scatters}, without_waiting(all_ids[0])
    planner = tiles.Planner(scatters, bare_ids.dims[0], _ARITHMETIC, _MOST_STREAMS)
    own_reads = {
        x: x.operands[0]
        for x in _behind([updates.values for updates in group.values()])
        if ids_of_rows(x) is bare_ids and x.operands[0] in tables
    }
    planner.known |= {x: _old_rows(table) for x, table in own_reads.items()}
    recipes = [planner.recipe(updates.values, _MOST_STEPS) for updates in group.values()]
    # They are equal, but each may wait for the lookups in its own table.
    ids = all_ids[0]
    for other in all_ids[1:]:
        ids = build.maximum(ids, other)
    needed = set(_behind([ids, *(x for recipe in recipes for x in recipe.inputs)]))
    if len(tables) < len(scatters) or not needed.isdisjoint([*scatters, *own_reads]):
        return None
    return dict(zip(scatters, tiles.loop(scatters, ids, recipes, _TILE_ELEMENTS), strict=True))


def _old_rows(table: Instruction) -> tiles.Recipe:
    return tiles.Recipe(lambda tile: tile.old_rows[table])


def _behind(values: Sequence[Instruction]) -> list[Instruction]:
    return list(post_order(values, lambda x: x.operands))
