"""What the benchmarks run. Each workload gives a step to time and a result to compare."""

import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

LOOKUPS, BAG_SIZE, RATE = 16_384, 32, 0.125
_WEIGHTS = np.linspace(0.5, 1.5, 7)


class Prepared(NamedTuple):
    step: Callable[[], object]  # what it returns is kept alive, so that it is computed
    checksum: Callable[[], float]  # of the first step


def _checksum(x: Any) -> float:
    """Sensitive to which rows hold what."""
    if isinstance(x, Tensor):
        x = x.detach().cpu()
        x = (
            (x.to_dense() if x.is_sparse else x)
            .reshape(len(x), -1)
            .sum(1, dtype=torch.float32)
            .numpy()
        )
    else:
        x = np.asarray(x.reshape(len(x), -1).sum(1, dtype="float32"))
    return float(x @ np.resize(_WEIGHTS, len(x)))


def _uniform(*shape: int) -> Tensor:
    return torch.rand(shape, generator=torch.Generator().manual_seed(0)) + 0.5


def _ids(rows: int, count: int, distribution: str = "uniform") -> Tensor:
    generator = np.random.default_rng(0)
    if distribution == "uniform":
        return torch.tensor(generator.integers(rows, size=count))
    return torch.tensor(generator.zipf(1.2, count) % rows * 7919 % rows)


@dataclass(frozen=True)
class Embedding:
    """A whole SGD step, or with `backward_only` just the dense gradient."""

    rows: int
    width: int
    dtype: str = "float32"
    ids: str = "int64"
    distribution: str = "uniform"
    bags: bool = False
    backward_only: bool = False

    @property
    def group(self) -> str:
        return "backward" if self.backward_only else "bag step" if self.bags else "step"

    @property
    def is_large(self) -> bool:
        return not self.backward_only and self.rows * self.width > 2 * 10**8

    def __str__(self) -> str:
        return f"{self.rows}x{self.width} {self.dtype} {self.ids} {self.distribution}"

    def _data(self) -> tuple[Tensor, Tensor]:
        ids = _ids(self.rows, LOOKUPS, self.distribution).view(-1, BAG_SIZE)
        return ids, _uniform(*ids.shape[: 1 if self.bags else 2], self.width)

    def in_torch(self, device: str, sparse: bool) -> Prepared:
        dtype = getattr(torch, self.dtype)
        ids, grad = self._data()
        ids = ids.to(torch.int64 if device == "cpu" else getattr(torch, self.ids)).to(device)
        grad = grad.to(dtype).to(device)
        if self.backward_only:
            options = self.rows, -1, False, sparse
            backward = functools.partial(torch.ops.aten.embedding_backward, grad, ids, *options)
            return Prepared(backward, lambda: _checksum(backward()))

        weight = torch.zeros(self.rows, self.width, dtype=dtype).to(device).requires_grad_()
        optimizer = torch.optim.SGD([weight], lr=RATE)
        lookup: Any = functools.partial(F.embedding_bag, mode="sum") if self.bags else F.embedding

        def step() -> Tensor:
            found: Tensor = lookup(ids, weight, sparse=sparse)
            found.backward(grad)
            optimizer.step()
            optimizer.zero_grad()
            return found.detach()

        return Prepared(step, lambda: _checksum(weight))

    def in_jax(self, sparse: bool) -> Prepared:
        """With `sparse`, the least that XLA can do: a bare lookup, then a bare scatter in place."""
        import jax
        import jax.numpy as jnp

        host_ids, host_grad = self._data()
        ids = jnp.asarray(host_ids.numpy(), self.ids.replace("64", "32"))
        grad = jnp.asarray(host_grad.numpy(), self.dtype)
        zeros = functools.partial(jnp.zeros, (self.rows, self.width), self.dtype)

        def lookup(weight: Any, ids: Any) -> Any:
            return weight[ids].sum(1) if self.bags else weight[ids]

        def gradient(ids: Any, grad: Any) -> Any:
            return jax.vjp(lambda weight: lookup(weight, ids), zeros())[1](grad)[0]

        if self.backward_only:
            backward = functools.partial(jax.jit(gradient), ids, grad)
            return Prepared(lambda: backward().block_until_ready(), lambda: _checksum(backward()))

        state = [zeros()]
        dense = jax.jit(lambda w, i, g: (w - RATE * gradient(i, g), lookup(w, i)), donate_argnums=0)
        read, write = jax.jit(lookup), jax.jit(lambda w, i, g: w.at[i].add(g), donate_argnums=0)
        flat_ids, scaled = ids.reshape(-1), grad.reshape(-1, self.width) * -RATE

        def dense_step() -> None:
            state[0], _ = jax.block_until_ready(dense(state[0], ids, grad))

        def sparse_step() -> None:
            read(state[0], ids).block_until_ready()
            state[0] = write(state[0], flat_ids, scaled).block_until_ready()

        return Prepared(sparse_step if sparse else dense_step, lambda: _checksum(state[0]))


# Each takes a matrix, half of its row numbers, a grid of those as wide as it is, and values.
INDEX_OPS: dict[str, Callable[[Tensor, Tensor, Tensor, Tensor], Tensor]] = {
    "index": lambda x, rows, grid, v: x[rows],
    "index_put": lambda x, rows, grid, v: x.index_put((rows,), v),
    "index_put accumulate": lambda x, rows, grid, v: x.index_put((rows,), v, accumulate=True),
    "index_select": lambda x, rows, grid, v: x.index_select(0, rows),
    "index_add": lambda x, rows, grid, v: x.index_add(0, rows, v),
    "index_copy": lambda x, rows, grid, v: x.index_copy(0, rows, v),
    "index_fill": lambda x, rows, grid, v: x.index_fill(0, rows, 2.0),
    "index_reduce": lambda x, rows, grid, v: x.index_reduce(0, rows, v, "amax"),
    "gather": lambda x, rows, grid, v: x.gather(0, grid),
    "scatter": lambda x, rows, grid, v: x.scatter(0, grid, v),
    "scatter_add": lambda x, rows, grid, v: x.scatter_add(0, grid, v),
    "scatter_reduce": lambda x, rows, grid, v: x.scatter_reduce(0, grid, v, "amax"),
    "take": lambda x, rows, grid, v: x.take(grid),
    "put": lambda x, rows, grid, v: x.put(grid, v, accumulate=True),
    "take_along_dim": lambda x, rows, grid, v: x.take_along_dim(grid, 0),
    "one_hot": lambda x, rows, grid, v: F.one_hot(rows, 4096),
    "cross_entropy": lambda x, rows, grid, v: F.cross_entropy(x.view(2048, -1), rows & 1023)[None],
    "isin": lambda x, rows, grid, v: torch.isin(grid, rows[:4]),
}


@dataclass(frozen=True)
class IndexOp:
    name: str
    rows: int = 4096
    group = "op"

    def __str__(self) -> str:
        return self.name if self.rows == IndexOp.rows else f"{self.name}, {self.rows} rows"

    def in_torch(self, device: str, sparse: bool) -> Prepared:
        count = self.rows // 2
        rows = torch.randperm(self.rows, generator=torch.Generator().manual_seed(0))[:count]
        grid = (rows[:, None] + torch.arange(512) * 37) % self.rows
        tensors = _uniform(self.rows, 512), rows, grid, _uniform(count, 512) * 2
        arguments = [x.to(device) for x in tensors]
        step = functools.partial(INDEX_OPS[self.name], *arguments)
        return Prepared(step, lambda: _checksum(step()))


@dataclass(frozen=True)
class Transformer:
    """An AdamW step, tracing included."""

    name: str
    dropout: float
    layers: int = 4
    group = "model"

    def __str__(self) -> str:
        return f"{self.name} dropout={self.dropout}"

    def build(self) -> Any:
        import transformers as hf

        torch.manual_seed(0)
        sizes = {"vocab_size": 8192, "hidden_size": 256, "num_attention_heads": 4}
        sizes |= {"num_hidden_layers": self.layers, "bos_token_id": 1, "eos_token_id": 2}
        options: dict[str, Any] = sizes
        if self.name == "llama":
            options |= {"intermediate_size": 688, "attention_dropout": self.dropout}
            return hf.LlamaForCausalLM(hf.LlamaConfig(**options))
        options |= dict.fromkeys(("resid_pdrop", "embd_pdrop", "attn_pdrop"), self.dropout)
        return hf.GPT2LMHeadModel(hf.GPT2Config(**options))

    def in_torch(self, device: str, sparse: bool) -> Prepared:
        model = self.build().to(device).train()
        model.tie_weights()
        optimizer = torch.optim.AdamW(model.parameters(), lr=1e-4)
        ids = _ids(8192, 4 * 128).view(4, 128)
        losses: list[Tensor] = []

        def step() -> None:
            batch = ids.to(device)
            loss = model(batch, labels=batch).loss
            loss.backward()
            optimizer.step()
            optimizer.zero_grad()
            losses[:] = [loss.detach()]

        return Prepared(step, lambda: losses[0].item())


@dataclass(frozen=True)
class Upload:
    count: int
    group = "upload"

    def __str__(self) -> str:
        return f"{self.count} int64 ids"

    def in_torch(self, device: str, sparse: bool) -> Prepared:
        ids = _ids(2**31, self.count)

        def step() -> Tensor:
            moved = ids.to(device, copy=True)
            # An upload is asynchronous; only a program that needs it waits for its end.
            return moved[-1:] & 0xFFFF

        return Prepared(step, lambda: _checksum(step()))


@dataclass(frozen=True)
class IdColumn:
    """Uploads a batch of feature ids, folds them into a table, and looks them up."""

    bits: int
    group = "two words"

    def __str__(self) -> str:
        return f"{self.bits}-bit id column"

    def in_torch(self, device: str, sparse: bool) -> Prepared:
        ids, table = _ids(2**self.bits, LOOKUPS), _uniform(100_003, 128).to(device)

        def step() -> Tensor:
            return F.embedding(ids.to(device) % len(table), table)

        return Prepared(step, lambda: _checksum(step()))


# Each takes two float64 matrices.
FLOAT64_OPS: dict[str, Callable[[Tensor, Tensor], Tensor]] = {
    "a * b + a": lambda a, b: a * b + a,
    "a / b": lambda a, b: a / b,
    "sum": lambda a, b: a.sum(1),
    "cumsum": lambda a, b: a.cumsum(1),
    "exp": lambda a, b: a.exp(),
    "sin": lambda a, b: a.sin(),
    "matmul": lambda a, b: a[:256, :256] @ b[:256, :256],
}


@dataclass(frozen=True)
class Float64Op:
    name: str
    group = "two words"

    def __str__(self) -> str:
        return f"float64 {self.name}"

    def in_torch(self, device: str, sparse: bool) -> Prepared:
        a, b = ((_uniform(1024, 1024).double() / divisor).to(device) for divisor in (3, 7))
        step = functools.partial(FLOAT64_OPS[self.name], a, b)
        return Prepared(step, lambda: _checksum(step()))


def workloads(quick: bool) -> list[Any]:
    large, bert = (1_000_000, 128), (30_522, 768)
    tables = [bert, (50_257, 768), (2, 768), (100_000, 128), large, (4_000_000, 128)]
    if quick:
        large = 100_000, 128
        tables = [large]
    forms: list[dict[str, Any]] = [{"dtype": "bfloat16"}, {"distribution": "zipf"}]
    forms += [] if quick else [{"ids": "int32"}, {"ids": "uint32"}]
    chosen: list[Any] = []
    for backward_only in (False, True):
        chosen += [Embedding(*table, backward_only=backward_only) for table in tables]
        chosen += [Embedding(*large, backward_only=backward_only, **form) for form in forms]
    chosen += [] if quick else [Embedding(*bert, "bfloat16", backward_only=True)]
    chosen.append(Embedding(*large, bags=True))
    chosen += map(IndexOp, ["gather", "index_add"] if quick else INDEX_OPS)
    chosen += [] if quick else [IndexOp(name, 16_384) for name in ("index", "index_select")]
    models = [(name, dropout) for name in ("llama", "gpt2") for dropout in (0.0, 0.1)]
    chosen += [] if quick else [Transformer(*model) for model in models]
    chosen += map(IdColumn, [63] if quick else [19, 31, 63])
    chosen += [] if quick else map(Float64Op, FLOAT64_OPS)
    return [*chosen, Upload(10_000_000)]
