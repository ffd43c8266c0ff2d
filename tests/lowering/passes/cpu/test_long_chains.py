"""What XLA's CPU plugin would take too long over, or crash on."""

import numpy as np
import pytest
import torch

from tests import support
from tests.lowering.programs import hlo_of, narrowed


def largest_kernel(steps):
    """The most instructions that any value is computed from with nothing stored between."""

    def chain(t):
        h = t
        for _ in range(steps):
            h = (h * 1_000_003 + t) % 1_000_000_007
        return h

    cones = {}
    for x in narrowed(hlo_of(chain, np.arange(9))).entry.instructions:
        cones[x] = {x} if x.opcode == "call" else {x}.union(*(cones[y] for y in x.operands))
    return max(map(len, cones.values()))


def test_a_kernel_does_not_grow_with_the_chain():
    assert largest_kernel(32) < 1.5 * largest_kernel(8)


@pytest.mark.parametrize("shape", [(500,), (3, 17)])
def test_a_long_running_maximum(device, shape):
    x = torch.randperm(torch.Size(shape).numel(), generator=torch.Generator().manual_seed(0)).view(
        shape
    )
    for values in (x.float(), x << 40):
        support.assert_same(values.to(device).cummax(-1), values.cummax(-1))
