"""The least that a table step must do: read each touched row once, and write it once."""

import itertools
from collections.abc import Sequence

import torch
from torch import Tensor

from bench.workload import Prepared

ROWS_ALONE = "rows alone"


def moving_rows(tables: Sequence[tuple[Tensor, Tensor]]) -> Prepared:
    """Each table comes with its batches of ids. It computes nothing, and allocates nothing."""
    buffers = [table[batches[0]] for table, batches in tables]
    turns = itertools.count()

    def step() -> None:
        turn = next(turns)
        for (table, batches), rows in zip(tables, buffers, strict=True):
            ids = batches[turn % len(batches)]
            table.index_copy_(0, ids, torch.index_select(table, 0, ids, out=rows))

    return Prepared(step, list)
