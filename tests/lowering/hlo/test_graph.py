import math

import pytest

from lowering.hlo import build
from lowering.hlo.dtypes import BF16, F32, F64, S32
from lowering.hlo.graph import full, post_order, uniform_value
from lowering.hlo.shapes import Shape

A, B = (build.parameter(number, Shape(S32)) for number in range(2))


@pytest.mark.parametrize(
    "use",
    [
        lambda: bool(A < B),
        lambda: A or B,
        lambda: not A.eq(B),
        lambda: max(A, B),
        lambda: A < B < A,
    ],
)
def test_an_instruction_has_no_truth_value(use):
    with pytest.raises(TypeError, match=r"no value until the program runs; use build\.select"):
        use()


@pytest.mark.parametrize("dtype", [BF16, F32, F64], ids=str)
@pytest.mark.parametrize("dims", [(), (2,)])
def test_the_two_zeros_stay_apart(dims, dtype):
    signs = [math.copysign(1, uniform_value(full(dims, zero, dtype))) for zero in (0, -0.0, 0.0)]
    assert signs == [1, -1, 1]


def test_equal_constants_are_one_instruction():
    assert full((3,), 7, S32) is full((3,), 7, S32)


def test_post_order_gives_each_node_once_and_after_its_children():
    children = {"a": "bc", "b": "d", "c": "db", "d": ""}
    assert post_order("ac", children.get) == list("dbca")
