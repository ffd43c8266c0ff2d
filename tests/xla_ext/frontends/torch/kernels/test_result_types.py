"""What any stock op gives can go into ours."""

import pytest
import torch
import torch.nn.functional as F

from tests.conformance import composition
from tests.support import assert_same, ramp

TOKENS = torch.tensor([[3, 1, 0], [2, 0, 0], [1, 4, 4], [1, 0, 2]])
PROGRAMS = {
    "where of ids": lambda f, i: f[torch.where(i > 1, i.int(), i.flip(0))],
    "embedding of those": lambda f, i: F.embedding(torch.where(i > 1, i.int(), i), f),
    "where of floats": lambda f, i: torch.where(f > 0, f.bfloat16(), f / 3)[i],
    "where of a number": lambda f, i: torch.where(i > 1, i, 0.5)[i % 4],
    "last token": lambda f, i: f[i.count_nonzero(dim=-1) - 1],
    "counts": lambda f, i: [x.count_nonzero(d) // 2 for x in (f, i > 1) for d in (None, (0, 1))],
    "sign of a mask": lambda f, i: (i > 1).sign()[i % 4],
    "slice_scatter": lambda f, i: f.bfloat16().slice_scatter(f[:2] / 3, 0, 0, 2)[i],
    "pixel_shuffle": lambda f, i: F.pixel_shuffle(f.repeat(8, 1, 1), 2)[i % 2],
    "singular values": lambda f, i: torch.linalg.svdvals(torch.stack([f, f.cos()]) / 64)[i % 2],
    "by a float": lambda f, i: (i % f[:4, :3].abs(), i % 1.5, i.fmod(f[0, 0]), 2.5 % (i + 1)),
    "in place": lambda f, i: f.clone().remainder_(i[:1, :1] + 1),
}


@pytest.mark.parametrize("name", PROGRAMS)
def test_it_gives_what_the_cpu_does(device, name):
    actual = PROGRAMS[name](ramp(5, 4).to(device), TOKENS.to(device))
    assert_same(actual, PROGRAMS[name](ramp(5, 4), TOKENS))


def test_a_batch_s_factors_multiply_to_it(device):
    batch = ramp(2, 4, 3).cos()
    u, values, vh = torch.linalg.svd(batch.to(device), full_matrices=False)
    assert_same(u * values[:, None] @ vh, batch, atol=1e-4, rtol=0)


@pytest.mark.parametrize("op", ["where", "count_nonzero", "slice_scatter", "nn.functional.conv3d"])
def test_op_db_s_results_go_through(op):
    count, failed = composition.failures_of(op, samples=1)
    assert count
    assert not failed


LARGE = [[2**32 - 2, 1], [2**31, 7]]
ON_UNSIGNED = {
    "maximum": (lambda x: torch.maximum(x, x.flip(1)), [[2**32 - 2] * 2, [2**31] * 2]),
    "amax": (lambda x: x.amax(1), [2**32 - 2, 2**31]),
    "invert": (lambda x: ~x, [[1, 2**32 - 2], [2**31 - 1, 2**32 - 8]]),
    "masked_fill": (lambda x: x.masked_fill(x == 7, 0), [LARGE[0], [2**31, 0]]),
    "clamp": (lambda x: x.clamp_min(x).clamp(x, x), LARGE),
    "repeat": (lambda x: x.repeat(2, 1), LARGE * 2),
    "tril": (lambda x: x.tril().abs(), [[2**32 - 2, 0], LARGE[1]]),
}


@pytest.mark.parametrize("name", ON_UNSIGNED)
def test_an_unsigned_result_does_not_read_as_negative(device, name):
    function, expected = ON_UNSIGNED[name]
    assert function(torch.tensor(LARGE, dtype=torch.uint32).to(device)).tolist() == expected


IN_PLACE = [
    "x *= 0.5",
    "x *= 3",
    "x /= 2",
    "x *= x.float()",
    "x += 1j",
    "x -= x * 1j",
    "x.logit_()",
    "x.addcmul_(x.float(), x.float())",
]


@pytest.mark.parametrize("dtype", [torch.int64, torch.float32], ids=str)
@pytest.mark.parametrize("statement", IN_PLACE)
def test_an_in_place_result_of_another_kind_is_refused_as_in_pytorch(device, statement, dtype):
    expected = torch.tensor([3, 1, 2**24 + 1]).to(dtype)
    x = expected.to(device)
    try:
        exec(statement, {"x": expected})
    except RuntimeError:
        with pytest.raises(RuntimeError, match="can't be cast to the desired output type"):
            exec(statement, {"x": x})
    else:
        exec(statement, {"x": x})
    assert_same(x, expected)
