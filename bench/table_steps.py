"""One embedding table's training step, in the loops that people write, and its dense gradient."""

import functools
import itertools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from bench import contenders, fbgemm
from bench.rows_alone import ROWS_ALONE, moving_rows
from bench.workload import LOOKUPS, WARM_STEPS, Prepared, Workload, random_ids, sync, uniform

RATE, BAG_SIZE = 0.125, 32
_BATCHES = 16  # in turn, so that a step's rows are not still in the cache
_DENSE_PEERS = "stock", "stock+plugin", "torch", "jax"
_MOST_DENSE_ELEMENTS = 10**9


class RowWiseAdagrad(torch.optim.Optimizer):
    """As users write it, for PyTorch has none."""

    def __init__(self, parameters: Any, lr: float) -> None:
        super().__init__(parameters, {"lr": lr})

    @torch.no_grad()
    def step(self, closure: Any = None) -> Any:
        for weight in self.param_groups[0]["params"]:
            total = self.state[weight].get("sum")
            if total is None:
                total = self.state[weight]["sum"] = weight.new_zeros(len(weight))
            total += weight.grad.square().mean(1)
            weight.addcdiv_(weight.grad, total.sqrt()[:, None] + 1e-10, value=-self.defaults["lr"])


class Loop(NamedTuple):
    optimizer: Any
    peers: tuple[str, ...]  # beside the dense ones
    before_step: Callable[[Tensor], object] = id
    zeroes_last: bool = False
    states: int = 0  # the optimizer's, that are as large as the table


LOOPS = {
    "SGD": Loop(torch.optim.SGD, ("torch sparse", "fbgemm")),
    "SGD, zero_grad() last": Loop(torch.optim.SGD, ("torch sparse", "fbgemm"), zeroes_last=True),
    "SGD, two programs": Loop(
        torch.optim.SGD, ("torch sparse", "fbgemm"), lambda weight: sync(weight.device.type)
    ),
    "SGD, clipped": Loop(
        torch.optim.SGD, (), lambda weight: torch.nn.utils.clip_grad_norm_([weight], 1000.0)
    ),
    "Adagrad": Loop(torch.optim.Adagrad, ("torch sparse", "fbgemm"), states=1),
    "row-wise Adagrad": Loop(RowWiseAdagrad, ("fbgemm",)),
    "SparseAdam": Loop(torch.optim.SparseAdam, ("torch sparse",), states=2),
}


@dataclass(frozen=True)
class _Table(Workload):
    rows: int
    width: int
    dtype: str = "float32"
    ids: str = "int64"
    distribution: str = "uniform"

    def __str__(self) -> str:
        details = [self.dtype, self.ids, self.distribution]
        unusual = [x for x in details if x not in ("float32", "int64", "uniform")]
        return ", ".join([f"{self.rows:,} × {self.width}", *unusual])  # noqa: RUF001

    @property
    def is_large(self) -> bool:
        return self.rows * self.width > 2 * 10**8

    @property
    def tolerance(self) -> float:
        return 0.02 if self.dtype == "bfloat16" else 2e-3

    def _batches(self, device: str) -> Tensor:
        ids = random_ids(self.rows, _BATCHES * LOOKUPS, self.distribution)
        dtype = torch.int64 if device == "cpu" else getattr(torch, self.ids)
        return ids.view(_BATCHES, -1, BAG_SIZE).to(dtype)

    def _watched(self) -> Tensor:
        """The rows that the warm steps touch, and their neighbours."""
        touched = self._batches("cpu")[:WARM_STEPS]
        rows: Tensor = torch.cat([touched, (touched + 1) % self.rows]).unique()
        return rows

    def _grad(self, bags: bool = False) -> Tensor:
        leading = [LOOKUPS // BAG_SIZE] if bags else [LOOKUPS // BAG_SIZE, BAG_SIZE]
        return uniform(*leading, self.width).to(getattr(torch, self.dtype))


@dataclass(frozen=True)
class TableStep(_Table):
    """Uploads a batch of ids, looks them up, and runs backward and the optimizer."""

    loop: str = "SGD"
    bags: bool = False
    group = "step"

    def __str__(self) -> str:
        return f"{self.loop}{', bags' if self.bags else ''}, {super().__str__()}"

    @property
    def peers(self) -> tuple[str, ...]:
        is_plain = self.loop == "SGD" and not self.bags
        peers = ["xla-ext", *_DENSE_PEERS, "jax sparse", ROWS_ALONE, *LOOPS[self.loop].peers]
        lacking = set() if is_plain else {"jax", "jax sparse"}
        if self.rows * self.width > _MOST_DENSE_ELEMENTS or self.loop == "SparseAdam":
            lacking |= {*_DENSE_PEERS}
        if self == TableStep(10**6, 128):
            peers += ["torchax", contenders.TORCHAX_WITH_US]
        if self.dtype != "float32":  # FBGEMM has no bf16 tables
            lacking.add("fbgemm")
        return tuple(peer for peer in peers if peer not in lacking)

    def prepare(self, peer: str, device: str) -> Prepared:
        batches, watched = self._batches(device), self._watched()
        weight = self._first_weights(torch.arange(self.rows, device=device))
        if peer == ROWS_ALONE:
            tables = [weight, *(weight.clone() for _ in range(LOOPS[self.loop].states))]
            return moving_rows([(table, batches.view(_BATCHES, -1)) for table in tables])
        if "torchax" in peer:
            return self._in_torchax(weight, batches, watched)
        if "jax" in peer:
            return self._in_jax(weight, batches, watched, peer == "jax sparse")
        if peer == "fbgemm":
            return self._in_fbgemm(weight, batches, watched)
        return self._in_torch(weight, batches, watched, peer == "torch sparse")

    def reference(self) -> Prepared:
        """PyTorch on a table of only the watched rows, which suits any size."""
        watched = self._watched()
        batches = torch.searchsorted(watched, self._batches("cpu")[:WARM_STEPS])
        weight = self._first_weights(watched)
        return self._in_torch(weight, batches, torch.arange(len(watched)), sparse=False)

    def _first_weights(self, rows: Tensor) -> Tensor:
        column = ((rows % 61) / 64).to(getattr(torch, self.dtype))
        return column[:, None].repeat(1, self.width)

    def _in_torch(self, weight: Tensor, batches: Tensor, watched: Tensor, sparse: bool) -> Prepared:
        device, loop, turns = weight.device.type, LOOPS[self.loop], itertools.cycle(batches)
        optimizer = loop.optimizer([weight.requires_grad_()], lr=RATE)
        lookup: Any = functools.partial(F.embedding_bag, mode="sum") if self.bags else F.embedding
        grad = self._grad(self.bags).to(device)
        sync(device)

        def step() -> Tensor:
            if not loop.zeroes_last:
                optimizer.zero_grad()
            ids = next(turns).to(device)
            found: Tensor = lookup(ids, weight, sparse=sparse or self.loop == "SparseAdam")
            found.backward(grad)
            loop.before_step(weight)
            optimizer.step()
            if loop.zeroes_last:
                optimizer.zero_grad()
            return found.detach()

        return Prepared(step, lambda: weight.detach()[watched.to(device)])

    def _in_fbgemm(self, weight: Tensor, batches: Tensor, watched: Tensor) -> Prepared:
        """It has only bags, so a plain lookup is a bag of one id."""
        tables = fbgemm.tables([weight], self.loop.partition(",")[0], RATE, eps=1e-10)
        offsets = torch.arange(0, LOOKUPS + 1, BAG_SIZE if self.bags else 1)
        grad, turns = self._grad(self.bags).view(-1, self.width), itertools.cycle(batches)
        return Prepared(
            lambda: tables(next(turns).view(-1), offsets).backward(grad),
            lambda: tables.split_embedding_weights()[0][watched],
        )

    def _in_torchax(self, weight: Tensor, batches: Tensor, watched: Tensor) -> Prepared:
        import jax
        import torchax

        weights, look_up = torchax.extract_jax(torch.nn.Embedding.from_pretrained(weight, False))
        state, grad, turns = [weights], _for_jax(self._grad()), itertools.cycle(batches.numpy())

        @functools.partial(jax.jit, donate_argnums=0)
        def train(weights: Any, ids: Any, grad: Any) -> Any:
            found, backward = jax.vjp(lambda weights: look_up(weights, (ids,)), weights)
            return jax.tree.map(lambda x, y: x - RATE * y, weights, *backward(grad)), found

        def step() -> None:
            state[0], _ = jax.block_until_ready(train(state[0], next(turns), grad))

        return Prepared(step, lambda: state[0]["weight"][watched.numpy()])

    def _in_jax(self, weight: Tensor, batches: Tensor, watched: Tensor, sparse: bool) -> Prepared:
        """With `sparse`, the least that XLA can do: a bare lookup, then a bare scatter in place."""
        import jax

        def dense(weight: Any, ids: Any, grad: Any) -> Any:
            found, backward = jax.vjp(lambda weight: weight[ids], weight)
            return weight - RATE * backward(grad)[0], found

        state, grad = [_for_jax(weight)], _for_jax(self._grad()).reshape(-1, self.width)
        turns = itertools.cycle(batches.view(_BATCHES, -1).int().numpy())
        whole, scaled = jax.jit(dense, donate_argnums=0), grad * -RATE
        read = jax.jit(lambda weight, ids: weight[ids])
        write = jax.jit(lambda weight, ids, rows: weight.at[ids].add(rows), donate_argnums=0)

        def dense_step() -> None:
            state[0], _ = jax.block_until_ready(whole(state[0], next(turns), grad))

        def sparse_step() -> None:
            ids = next(turns)
            read(state[0], ids).block_until_ready()
            state[0] = write(state[0], ids, scaled).block_until_ready()

        return Prepared(sparse_step if sparse else dense_step, lambda: state[0][watched.numpy()])


@dataclass(frozen=True)
class DenseGradient(_Table):
    """The gradient is flattened, which is free, but makes xla-ext build all of it."""

    group = "backward"

    @property
    def peers(self) -> tuple[str, ...]:
        return "xla-ext", *_DENSE_PEERS

    def prepare(self, peer: str, device: str) -> Prepared:
        ids, grad = self._batches(device)[0].to(device), self._grad().to(device)
        watched = self._watched().to(device)
        if peer == "jax":
            return self._in_jax(ids.int().numpy(), _for_jax(grad), watched.numpy())

        def step() -> Any:
            return torch.ops.aten.embedding_dense_backward(grad, ids, self.rows, -1, False).view(-1)

        return Prepared(step, lambda: step().view(self.rows, -1)[watched])

    def _in_jax(self, ids: Any, grad: Any, watched: Any) -> Prepared:
        import jax

        @jax.jit
        def gradient(ids: Any, grad: Any) -> Any:
            zeros = jax.numpy.zeros((self.rows, self.width), self.dtype)
            return jax.vjp(lambda weight: weight[ids], zeros)[1](grad)[0]

        return Prepared(
            lambda: gradient(ids, grad).block_until_ready(), lambda: gradient(ids, grad)[watched]
        )


def _for_jax(x: Tensor) -> Any:
    import jax.numpy as jnp

    return jnp.array(jnp.from_dlpack(x))
