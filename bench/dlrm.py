"""A step of the recommender DLRM, with Adagrad, on tables of the sizes of Criteo's Kaggle data."""

import itertools
from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from bench import fbgemm
from bench.rows_alone import ROWS_ALONE, moving_rows
from bench.workload import Prepared, Workload, sync

_MOST_ROWS = 1_000_000
_ROWS = [1460, 583, 305, 24, 12517, 633, 3, 93145, 5683, 3194, 27, 14992, 10, 5652, 2173, 4, 18]
_ROWS += [15, 286181, 105, 142572, *[_MOST_ROWS] * 5]
_WIDTH, _BATCH, _BATCHES, _NUMBERS = 32, 2048, 8, 13
_RATE, _EPS = 0.01, 1e-5


def _layers(*sizes: int) -> list[nn.Module]:
    return [x for pair in itertools.pairwise(sizes) for x in (nn.Linear(*pair), nn.ReLU())]


class _Model(nn.Module):
    """All but the tables."""

    def __init__(self) -> None:
        super().__init__()
        self.pairs: Tensor
        self.register_buffer("pairs", torch.tril_indices(len(_ROWS) + 1, len(_ROWS) + 1, -1))
        self.bottom = nn.Sequential(*_layers(_NUMBERS, 512, 256, 64, _WIDTH))
        self.top = nn.Sequential(*_layers(_WIDTH + self.pairs.shape[1], 512, 256, 1)[:-1])

    def forward(self, numbers: Tensor, features: list[Tensor]) -> Any:
        own = self.bottom(numbers)
        vectors = torch.cat([own, *features], 1).view(_BATCH, -1, _WIDTH)
        products = torch.bmm(vectors, vectors.transpose(1, 2))[:, self.pairs[0], self.pairs[1]]
        return self.top(torch.cat([own, products], 1)).squeeze(1)


class Dlrm(Workload):
    group = "step"
    seconds_in_a_turn = 0.6  # or each step that is timed would be the first after a pause

    def __str__(self) -> str:
        return f"DLRM, {len(_ROWS)} tables, Adagrad"

    @property
    def peers(self) -> tuple[str, ...]:
        return "xla-ext", "stock", "torch", "torch sparse", "fbgemm", ROWS_ALONE

    @property
    def tolerance(self) -> float:
        return _RATE / 5

    def prepare(self, peer: str, device: str) -> Prepared:
        torch.manual_seed(0)
        model = _Model().to(device)
        weights = [torch.rand(rows, _WIDTH).sub_(0.5).div_(4).to(device) for rows in _ROWS]
        all_ids = torch.stack([torch.randint(rows, (_BATCHES, _BATCH)) for rows in _ROWS], 1)
        if peer == ROWS_ALONE:
            pairs = zip(weights, all_ids.unbind(1), strict=True)
            return moving_rows([(y, ids) for x, ids in pairs for y in (x, x.clone())])
        all_numbers = torch.rand(_BATCHES, _BATCH, _NUMBERS)
        turns = itertools.cycle(zip(all_ids, all_numbers, all_numbers[..., 0].round(), strict=True))
        look_up, weights = _in_fbgemm(weights) if peer == "fbgemm" else _in_torch(weights, peer)
        trained = [*model.parameters(), *(x for x in weights if x.requires_grad)]
        optimizer = torch.optim.Adagrad(trained, _RATE, eps=_EPS)
        sync(device)

        def step() -> Tensor:
            optimizer.zero_grad()
            ids, numbers, clicks = (x.to(device) for x in next(turns))
            loss = F.binary_cross_entropy_with_logits(model(numbers, look_up(ids)), clicks)
            loss.backward()
            optimizer.step()
            return loss.detach()

        def first_rows() -> Tensor:
            pairs = zip(weights, all_ids[0], strict=True)
            return torch.cat([weight.detach()[ids.to(device)] for weight, ids in pairs])

        return Prepared(step, first_rows)


_Tables = tuple[Callable[[Tensor], list[Tensor]], list[Tensor]]


def _in_torch(weights: list[Tensor], peer: str) -> _Tables:
    offsets = torch.arange(_BATCH).to(weights[0].device)
    options: dict[str, Any] = {"mode": "sum", "sparse": peer == "torch sparse"}

    def look_up(ids: Tensor) -> list[Tensor]:
        return [F.embedding_bag(ids[n], x, offsets, **options) for n, x in enumerate(weights)]

    return look_up, [weight.requires_grad_() for weight in weights]


def _in_fbgemm(weights: list[Tensor]) -> _Tables:
    tables = fbgemm.tables(weights, "Adagrad", _RATE, _EPS)
    offsets = torch.arange(len(weights) * _BATCH + 1)
    return lambda ids: [tables(ids.view(-1), offsets)], tables.split_embedding_weights()
