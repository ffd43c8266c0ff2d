import operator

import pytest
import torch

from tests.support import assert_same

BINARY = [
    *(
        getattr(operator, name)
        for name in [
            "add",
            "sub",
            "mul",
            "mod",
            "floordiv",
            "pow",
            "and_",
            "or_",
            "xor",
            "lshift",
            "rshift",
        ]
    ),
    *(
        torch.maximum,
        torch.minimum,
        torch.fmod,
        torch.rsub,
        torch.clamp,
        torch.clamp_min,
        torch.clamp_max,
    ),
    lambda a, b: torch.where(a > b, a, b),
]


@pytest.mark.parametrize("operation", BINARY)
def test_a_0d_int64_takes_the_other_operand_s_dtype(device, operation):
    def run(device):
        vector, number = (
            torch.tensor([11, 2, 7], dtype=torch.int32).to(device),
            torch.tensor(3).to(device),
        )
        results = [operation(vector, number), operation(number, vector)]
        return results, [result.long() for result in results]

    assert_same(run(device), run("cpu"))


def test_a_0d_tensor_on_the_cpu_and_python_numbers(device):
    def run(device):
        x = torch.tensor([11, 2**31 - 1], dtype=torch.int32).to(device)
        return (
            (x + torch.tensor(3)).long(),
            x + 1,
            5 - x,
            x + 0.5,
            x & 6,
            x.bfloat16() + 0.3,
            x.sum() + True,
        )

    assert_same(run(device), run("cpu"))


@pytest.mark.parametrize(
    "dtype", [torch.bool, torch.uint8, torch.int32, torch.int64, torch.float32]
)
def test_cumsum(device, dtype):
    def run(device):
        x = torch.tensor([[200, 0, 100], [1, 1, 0]]).to(dtype).to(device)
        return x.cumsum(1), x.cumsum(0, dtype=torch.int32), x[0, 0].cumsum(0), x[:0].cumsum(0)

    assert_same(run(device), run("cpu"))


@pytest.mark.parametrize("dtype", [torch.int32, torch.int64])
def test_integer_division_is_exact(device, dtype):
    def run(device):
        a = torch.tensor([100_000_001, -100_000_001, 6, -6, 0], dtype=dtype).to(device)
        b = torch.tensor([[3], [-3]], dtype=dtype).to(device)
        in_place = a.clone()
        in_place //= 7
        return (
            a // b,
            a // 3,
            2_000_000_001 // b,
            a.div(b, rounding_mode="trunc"),
            in_place,
            a // 2.0,
        )

    assert_same(run(device), run("cpu"))


@pytest.mark.parametrize("dtype", [torch.uint8, torch.int32, torch.int64])
def test_shifts(device, dtype):
    def run(device):
        a = torch.tensor([-7, -1, 100, 0]).to(dtype).to(device)
        in_place = a.clone()
        in_place >>= 1
        amounts = torch.tensor([[0], [3], [70]], dtype=dtype).to(device)
        return a >> 2, a >> 64, a << 3, a << 200, a >> amounts, a << amounts, 1 << amounts, in_place

    assert_same(run(device), run("cpu"))


def test_isin_does_not_wrap_a_large_value_into_a_match(device):
    ids = torch.tensor([5, -1], dtype=torch.int32).to(device)
    unsigned = torch.tensor([2**32 - 1, 5], dtype=torch.uint32).to(device)
    assert torch.isin(ids, 2**32 + 5).tolist() == [False, False]
    assert torch.isin(ids, unsigned).tolist() == [True, False]
    assert torch.isin(5, ids, invert=True).item() is False
