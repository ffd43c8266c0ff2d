"""A write along inner dimensions gives what XLA's own scatter does, for any index."""

import numpy as np
import pytest
import torch
import torch_xla
from jax import lax

from lowering.hlo import build
from lowering.hlo.rewrite import rewrite_module
from lowering.passes.cpu.inner_writes import inner_write
from tests import support
from tests.lowering.programs import execute, hlo_of

TABLE = np.arange(2 * 5 * 3 * 4, dtype="float32").reshape(2, 5, 3, 4)


def scattered(scatter, axes, batch, window, dims):
    """The program, and its arguments. Many indices repeat, and many are out of range."""
    generator = np.random.default_rng(0)
    ids = generator.choice([-(2**31), -1, *range(6), *range(3), 2**31 - 1], (*batch, len(axes)))
    arguments = TABLE, ids.astype("int32"), generator.random(dims, "float32") * 99
    numbers = lax.ScatterDimensionNumbers(window, axes, axes)
    return hlo_of(lambda *xs: scatter(*xs, numbers, mode="drop"), *arguments), arguments


@pytest.mark.parametrize("scatter", [lax.scatter, lax.scatter_add, lax.scatter_max])
@pytest.mark.parametrize(
    "layout",
    [
        ((1,), (40,), (0, 2, 3), (2, 40, 3, 4)),
        ((3,), (6, 7), (0, 1, 2), (2, 5, 3, 6, 7)),
        ((1, 2), (40,), (0, 2), (2, 40, 4)),
    ],
)
def test_repeats_and_bad_indices_are_treated_alike(scatter, layout):
    module, arguments = scattered(scatter, *layout)
    faster = rewrite_module(module, inner_write)
    assert faster.entry is not module.entry
    np.testing.assert_array_equal(execute(faster, *arguments), execute(module, *arguments))


@pytest.mark.parametrize(
    "layout",
    [
        ((1, 3), (9,), (0, 2), (2, 9, 3)),  # not adjacent
        ((1,), (2,), (1, 2, 3), (2, 2, 3, 4)),  # the batch first, and as long as the first axis
        ((1,), (9,), (0, 2, 3), (2, 9, 2, 4)),  # a part of an axis
    ],
)
def test_other_layouts_are_left_alone(layout):
    module, _ = scattered(lax.scatter_add, *layout)
    assert rewrite_module(module, inner_write).entry is module.entry


def test_an_index_with_no_dimension_is_left_alone():
    module, _ = scattered(lax.scatter_add, (1,), (), (0, 1, 2), (2, 3, 4))
    (x,) = (x for x in module.instructions() if x.opcode == "scatter")
    table, index, values = x.operands
    assert inner_write(x) is not None
    assert inner_write(x.replace(operands=[table, build.reshape(index, ()), values])) is None


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float64, torch.int64], ids=str)
def test_a_cache_is_written_and_a_bad_position_refused(device, dtype):
    expected, new = support.ramp(2, 3, 70, 8, dtype=dtype), support.ramp(2, 3, 2, 8, dtype=dtype)
    if dtype.itemsize == 8:
        new = new * (2**40 + 1)
    cache = expected.to(device)
    for positions in map(torch.tensor, ([0, 69], [5, 4])):
        cache.index_copy_(2, positions.to(device), new.to(device))
        expected.index_copy_(2, positions, new)
        torch_xla.sync()
    support.assert_same(cache, expected, rtol=0, atol=0)
    with pytest.raises(Exception, match="index out of range"):
        cache.index_copy(2, torch.tensor([3, 70]).to(device), new.to(device)).cpu()
