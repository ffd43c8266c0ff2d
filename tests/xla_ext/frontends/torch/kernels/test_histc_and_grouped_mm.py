import numpy as np
import pytest
import torch

from tests import support
from tests.support import ramp


@pytest.mark.parametrize("dtype", [torch.int32, torch.int64, torch.uint8])
@pytest.mark.parametrize(("bins", "low", "high"), [(8, 0, 7), (3, 2, 30), (5, 0, 0), (4, 0, 2**31)])
def test_histc_of_integers(device, dtype, bins, low, high):
    values = torch.tensor([7, 0, 3, 3, 40, 1, 30, 11], dtype=dtype)
    expected, _ = np.histogram(values, bins, (low, high) if low < high else None)
    support.assert_same(
        torch.histc(values.to(device), bins, low, high), torch.tensor(expected).to(dtype)
    )


@pytest.mark.parametrize(
    ("a", "b", "ends"),
    [
        ((16, 8), (3, 8, 4), [4, 4, 16]),
        ((3, 4, 8), (8, 16), [4, 8, 16]),
        ((4, 16), (16, 8), [4, 12, 16]),
        ((2, 4, 8), (2, 8, 4), None),
    ],
)
def test_grouped_mm(device, a, b, ends):
    def product(device):
        offsets = ends and torch.tensor(ends, dtype=torch.int32).to(device)
        return torch._grouped_mm(ramp(*a).to(device), ramp(*b).to(device), offsets)

    support.assert_same(product(device), product("cpu"))
