"""The pass leaves values as they are, and the commonest programs short."""

import jax.numpy as jnp
import numpy as np
import pytest
import torch
import torch_xla
from hypothesis import given
from hypothesis import strategies as st
from jax import lax

from lowering.hlo.codec import read_module
from lowering.hlo.graph import uniform_value
from lowering.passes import pipeline
from lowering.passes.legalize import simplify
from tests import words
from tests.lowering.programs import context_for, execute, hlo_of
from tests.vendors import models

EDGES = np.array([-(2**31), -9, -1, 0, 1, 7, 8, 255, 256, 2**31 - 1], "int32")
ON_NUMBERS = """add sub mul max min bitwise_and bitwise_or bitwise_xor shift_left
    shift_right_logical shift_right_arithmetic eq ne lt le gt ge"""


@given(
    st.lists(
        st.tuples(st.sampled_from(ON_NUMBERS.split()), st.integers(0, 99), st.integers(0, 99)),
        max_size=40,
    )
)
def test_random_programs_keep_their_values(steps):
    def program(x):
        values = [x, x & 7, jnp.minimum(x, -1), lax.sign(x), abs(x & 255)]
        values += [jnp.full_like(x, number) for number in (0, 1, 7, 8, 31, 255, -1)]
        for name, a, b in steps:
            a, b = values[a % len(values)], values[b % len(values)]
            result = getattr(lax, name)(a, b)
            if result.dtype == bool:
                result = lax.select(~result | (a < 0) & (b >= 0), a, result.astype("int32"))
            values.append(result)
        return [*values, *((y == y).astype("float32").sum() + x for y in values[-2:])]

    module = hlo_of(program, EDGES)
    simpler = simplify.run(module, context_for(module, "tenstorrent"))
    np.testing.assert_array_equal(execute(simpler, EDGES), execute(module, EDGES))


@pytest.mark.parametrize(
    ("name", "most"),
    [
        ("lookup", 5),
        ("lookup and backward", 25),
        ("lookup of 62-bit ids", 65),
        ("small language model", 85),
        ("recommender", 260),
    ],
)
def test_instructions_for_tenstorrent(device, name, most):
    function, *inputs = models.STEPS[f"{name} step"]
    results = torch.utils._pytree.tree_leaves(function(*(x.to(device) for x in inputs)))
    _, arguments = torch_xla._XLAC._get_tensors_xla_device_data_node(results)
    module = read_module(torch_xla._XLAC._get_xla_tensors_hlo_proto(results))
    seen = words.ranges_of([x.cpu().numpy() for x in arguments])
    context = context_for(module, "tenstorrent", ["exact_kernels", "rehearsal"], seen)
    free = "parameter", "tuple", "get-tuple-element"
    work = [x for x in pipeline.run_passes(context).entry.instructions if x.opcode not in free]
    assert sum(uniform_value(x) is None for x in work) <= most
