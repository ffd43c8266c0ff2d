"""What every benchmark's workload has: a step to time, and a result to compare."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

LOOKUPS = 16_384
WARM_STEPS = 3  # an optimizer's second step is another program


class Prepared(NamedTuple):
    step: Callable[[], object]  # what it returns is kept alive, so that it is computed
    result: Callable[[], Any]  # an array, after the warm steps


class Workload:
    group: str
    seconds_in_a_turn = 0.06  # of each peer

    @property
    def peers(self) -> tuple[str, ...]:
        return "xla-ext", "stock", "stock+plugin", "stock+flag", "torch"

    @property
    def is_large(self) -> bool:
        """Whether all peers' copies would not fit in memory together."""
        return False

    @property
    def tolerance(self) -> float:
        """For each element of the result, both absolute and relative."""
        return 1e-3

    def prepare(self, peer: str, device: str) -> Prepared:
        raise NotImplementedError

    def reference(self) -> Prepared:
        return self.prepare("torch", "cpu")

    def agrees(self, found: Any, expected: Any) -> bool:
        return bool(np.allclose(found, expected, self.tolerance, self.tolerance))


def uniform(*shape: int) -> Tensor:
    return torch.rand(shape, generator=torch.Generator().manual_seed(0)) + 0.5


def random_ids(rows: int, count: int, distribution: str = "uniform") -> Tensor:
    generator = np.random.default_rng(0)
    if distribution == "uniform":
        return torch.tensor(generator.integers(rows, size=count))
    return torch.tensor(generator.zipf(1.2, count) % rows * 7919 % rows)


def sync(device: str) -> None:
    if device == "xla":
        import torch_xla

        torch_xla.sync()
