"""Sums that share a tree keep their own terms and digits, on a backend whose kernel rounds."""

import numpy as np
import pytest
import torch
import torch_xla
from hypothesis import given
from hypothesis import strategies as st

from tests import support
from tests.lowering.programs import hlo_of, narrowed, opcodes, run_narrowed
from tests.xla_ext.frontends.torch.test_backends import TENSTORRENT


def whole_numbers(*shape):
    """Of more than 11 bits, so that only an exact sum is right, in any order."""
    generator = np.random.default_rng(sum(shape))
    return generator.integers(-(2**13), 2**13, shape).astype("float32")


def check(program, *arguments, **options):
    module = hlo_of(program, *arguments)
    results = run_narrowed(module, *arguments, backend="tenstorrent", **options)
    for got, wanted in zip(results, program(*(x.astype("f8") for x in arguments)), strict=True):
        np.testing.assert_array_equal(got, wanted)
    return opcodes(narrowed(module, backend="tenstorrent", **options))


def test_one_tree_serves_sums_of_many_shapes_and_a_nan_stays_in_its_own():
    def program(a, b, c):
        return a.sum((0, 1)), b.sum(0), c.sum((0, 2))

    arguments = whole_numbers(2, 32, 32), whole_numbers(64, 96), whole_numbers(64, 32, 1)
    arguments[1][5, 0], arguments[2][0, 31] = np.nan, np.inf
    assert check(program, *arguments).count("add") == 6
    assert check(program, *arguments, disable={"shared_trees"}).count("add") == 18


def test_a_sum_that_needs_another_waits_for_it():
    def program(a, b):
        first, second = a.sum(1), b.sum(1)
        return (b - first[:, None]).sum(1), (a + second[:, None]).sum(1), (a + b).sum(1)

    assert (
        check(program, whole_numbers(4, 16), whole_numbers(4, 16)[::-1]).count("concatenate") == 2
    )


def test_large_sums_share_only_their_small_steps():
    arguments = whole_numbers(1024, 1024), whole_numbers(512, 1024)

    def program(a, b):
        return a.sum(0), b.sum(0)

    check(program, *arguments)
    module = narrowed(hlo_of(program, *arguments), backend="tenstorrent")
    assert [x.dims for x in module.instructions() if x.opcode == "concatenate"] == [(128, 2048)]


SUMS = st.lists(st.tuples(st.sampled_from([1, 2, 5, 8]), st.booleans()), min_size=1, max_size=4)


@given(st.lists(SUMS, min_size=2, max_size=8))
def test_any_sums(sums):
    arguments = [whole_numbers(*(size for size, _ in each)) for each in sums for _ in "ab"]
    axes = [tuple(n for n, (_, is_summed) in enumerate(each) if is_summed) for each in sums]
    check(lambda *xs: [(x + n).sum(axes[n // 2]) for n, x in enumerate(xs)], *arguments)


@pytest.mark.parametrize(("count", "steps"), [(2048, 0), (2049, 12), (3 * 2048, 2), (2**16, 5)])
def test_the_kernel_counts_as_far_as_it_is_exact(count, steps):
    x = np.arange(count, dtype="float32")
    found = check(lambda x: [(x > 0).astype(x.dtype).sum()], x)
    assert found.count("add") - found.count("reduce") == steps


def sums_beside_a_bad_id():
    table, ids = support.ramp(8, 32), torch.tensor([0, 1, 2, 3, 4, 5, 6, 8])
    on_device = table.to("xla")
    spoiled, sound = on_device[ids.to("xla")].sum(0), on_device.sum(0)
    torch_xla.sync()
    support.assert_same(sound, table.sum(0))
    with pytest.raises(RuntimeError, match="index out of range"):
        spoiled.cpu()


def test_a_failed_check_spoils_only_its_own_sum():
    support.in_process(sums_beside_a_bad_id, **TENSTORRENT)
