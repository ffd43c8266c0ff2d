"""Long rows are reduced by lanes: every element counts once, and no digit is lost."""

import math

import jax.numpy as jnp
import numpy as np
import pytest
import torch
from jax import lax

from lowering.hlo.rewrite import rewrite_module
from lowering.passes.cpu.reductions_by_lanes import reduced_by_lanes
from tests import support
from tests.lowering.programs import execute, hlo_of

# With and without several blocks, and with a rest that is short, or is cut again.
LENGTHS = [64, 65, 1000, 1024, 2048 + 33, 40 * 1024 + 1023]


def by_lanes(function, x):
    module = hlo_of(function, x)
    faster = rewrite_module(module, lambda y: reduced_by_lanes(y) if y.opcode == "reduce" else None)
    assert faster.entry is not module.entry
    return execute(faster, x)[0]


@pytest.mark.parametrize("length", LENGTHS)
def test_each_element_and_the_start_count_once(length):
    x = np.random.default_rng(0).integers(-(2**31), 2**31, (3, length, 1), "int32")
    total = by_lanes(lambda x: lax.reduce(x, np.int32(7), lax.add, (2, 1)), x)
    np.testing.assert_array_equal(total, x.sum((1, 2), "int32") + 7)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float64], ids=str)
def test_an_extreme_or_a_nan_is_seen_anywhere(device, dtype):
    places = torch.tensor([0, 31, 1023, 1024, 2047, 2048, 2048 + 32])
    for value in (3.0, -math.inf, math.nan):
        x = torch.zeros(len(places), 2048 + 33, dtype=dtype)
        x[torch.arange(len(places)), places] = value
        y = x.to(device)
        support.assert_same([y.amax(1), y.amin(1)], [x.amax(1), x.amin(1)], rtol=0, atol=0)


def test_a_long_sum_keeps_its_digits():
    x = np.full(2**22, 0.1, "float32")
    np.testing.assert_allclose(by_lanes(lambda x: x.sum(), x), x.sum(dtype="float64"), rtol=2e-6)


@pytest.mark.parametrize("dtype", [jnp.float8_e4m3fn, jnp.bfloat16, jnp.bool, jnp.complex64])
def test_any_dtype_keeps_xla_s_result(dtype):
    x = (-np.arange(3 * 300).reshape(3, 300) % 7).astype(dtype)
    module = hlo_of(lambda x: [(x.max(1) == x[0, 1]), x.sum(1, dtype).real.astype("f4")], x)
    faster = rewrite_module(module, lambda y: reduced_by_lanes(y) if y.opcode == "reduce" else None)
    np.testing.assert_equal(execute(faster, x), execute(module, x))
