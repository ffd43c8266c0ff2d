"""The faster indices read what XLA's own clamp would, for any index."""

import numpy as np
import pytest
from jax import lax

from lowering.hlo.rewrite import rewrite_module
from lowering.passes.cpu.bare_reads import bare_read
from tests.lowering.programs import execute, hlo_of

TABLE = np.arange(7 * 5 * 3, dtype="float32").reshape(7, 5, 3)
# The axes that are indexed, those that are dropped, and the size of a slice.
GATHERS = [
    ((0,), (0,), (1, 5, 3)),
    ((0, 1, 2), (0, 1, 2), (1, 1, 1)),
    ((2, 0, 1), (0, 1, 2), (1, 1, 1)),
    ((1, 0), (), (3, 2, 3)),
]


@pytest.mark.parametrize("dtype", ["int32", "uint32"])
@pytest.mark.parametrize(("indexed", "dropped", "sizes"), GATHERS)
def test_an_index_out_of_range_is_clamped(indexed, dropped, sizes, dtype):
    values = np.array([-(2**31), -1, *range(8), 2**31 - 1]).astype(dtype)
    ids = np.random.default_rng(0).choice(values, (2**14, len(indexed)))
    numbers = lax.GatherDimensionNumbers(tuple(range(1, 4 - len(dropped))), dropped, indexed)
    module = hlo_of(
        lambda *xs: lax.gather(*xs, numbers, sizes, mode="promise_in_bounds"), TABLE, ids
    )
    faster = rewrite_module(module, bare_read)
    assert faster.entry is not module.entry
    np.testing.assert_array_equal(execute(faster, TABLE, ids), execute(module, TABLE, ids))
