"""A table and its optimizer's state, updated in one loop."""

import pytest

from lowering.passes.cpu import tiled_updates, tiled_writes
from tests.lowering.passes.sparse.test_stored_rows import LOOPS, train
from tests.support import assert_same


@pytest.mark.parametrize(
    ("name", "tables"),
    [("SGD", 1), ("Adagrad", 2), ("row-wise Adagrad", 1), ("clipped by norm", 1), ("bfloat16", 1)],
)
def test_it_gives_pytorch_s_results(device, monkeypatch, name, tables):
    monkeypatch.setattr(tiled_writes, "_LEAST_ELEMENTS", 1)
    monkeypatch.setattr(tiled_updates, "_TILE_ELEMENTS", 5 * 16)  # the last of three overlaps
    sizes, stock = [], tiled_updates._in_one_loop

    def in_one_loop(group):
        replaced = stock(group)
        sizes.append(len(replaced or ()))
        return replaced

    monkeypatch.setattr(tiled_updates, "_in_one_loop", in_one_loop)
    tolerances = {"rtol": 0.02, "atol": 0.02} if name == "bfloat16" else {}
    results = [train(where, rows=4101, **LOOPS[name]) for where in (device, "cpu")]
    assert_same(*results, **tolerances)
    assert sizes[-1] == tables
