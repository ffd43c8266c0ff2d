"""The list of what the benchmark runs, and the small workloads."""

import functools
import itertools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from bench.dlrm import Dlrm
from bench.fallback_ops import FALLBACK_OPS, FallbackOp
from bench.table_steps import LOOPS, DenseGradient, TableStep
from bench.workload import LOOKUPS, Prepared, Workload, random_ids, uniform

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
class IndexOp(Workload):
    name: str
    rows: int = 4096
    group = "op"

    def __str__(self) -> str:
        return self.name if self.rows == IndexOp.rows else f"{self.name}, {self.rows} rows"

    def prepare(self, peer: str, device: str) -> Prepared:
        count = self.rows // 2
        rows = torch.randperm(self.rows, generator=torch.Generator().manual_seed(0))[:count]
        grid = (rows[:, None] + torch.arange(512) * 37) % self.rows
        tensors = uniform(self.rows, 512), rows, grid, uniform(count, 512) * 2
        arguments = [x.to(device) for x in tensors]
        step = functools.partial(INDEX_OPS[self.name], *arguments)
        return Prepared(step, step)


@dataclass(frozen=True)
class Transformer(Workload):
    """An AdamW step, tracing included."""

    name: str
    dropout: float
    layers: int = 4
    group = "model"

    def __str__(self) -> str:
        return f"{self.name} dropout={self.dropout}"

    @property
    def peers(self) -> tuple[str, ...]:
        return "xla-ext", "stock", "stock+plugin", "torch"

    @property
    def tolerance(self) -> float:
        return 0.02  # enough for another dropout mask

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

    def prepare(self, peer: str, device: str) -> Prepared:
        model = self.build().to(device).train()
        model.tie_weights()  # stock's move unties them
        optimizer = torch.optim.AdamW(model.parameters(), lr=1e-4)
        ids = random_ids(8192, 4 * 128).view(4, 128)
        losses: list[Tensor] = []

        def step() -> None:
            batch = ids.to(device)
            loss = model(batch, labels=batch).loss
            loss.backward()
            optimizer.step()
            optimizer.zero_grad()
            losses[:] = [loss.detach()]

        return Prepared(step, lambda: losses[0])


@dataclass(frozen=True)
class Upload(Workload):
    count: int
    group = "upload"

    def __str__(self) -> str:
        return f"{self.count} int64 ids"

    def prepare(self, peer: str, device: str) -> Prepared:
        ids = random_ids(2**31, self.count)

        def step() -> Tensor:
            moved = ids.to(device, copy=True)
            # An upload is asynchronous; only a program that needs it waits for its end.
            return moved[-1:] & 0xFFFF

        return Prepared(step, step)


@dataclass(frozen=True)
class IdColumn(Workload):
    """Uploads a batch of feature ids, folds them into a table, and looks them up."""

    bits: int
    group = "two words"

    def __str__(self) -> str:
        return f"{self.bits}-bit id column"

    def prepare(self, peer: str, device: str) -> Prepared:
        ids, table = random_ids(2**self.bits, LOOKUPS), uniform(100_003, 128).to(device)

        def step() -> Tensor:
            return F.embedding(ids.to(device) % len(table), table)

        return Prepared(step, step)


@dataclass(frozen=True)
class NewLength(Workload):
    """An SGD step on a table whose batch has a new number of ids each time, so that it compiles."""

    rows: int
    group = "compile"

    def __str__(self) -> str:
        return f"a new length, {self.rows:,} rows"

    @property
    def peers(self) -> tuple[str, ...]:
        return "xla-ext", "stock", "stock+plugin", "torch"

    def prepare(self, peer: str, device: str) -> Prepared:
        weight, lengths = uniform(self.rows, 32).to(device).requires_grad_(), itertools.count(500)
        optimizer = torch.optim.SGD([weight], lr=0.125)

        def step() -> None:
            optimizer.zero_grad()
            ids = random_ids(self.rows, next(lengths)).to(device)
            F.embedding(ids, weight).square().sum().backward()
            optimizer.step()

        return Prepared(step, weight.detach)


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
class Float64Op(Workload):
    name: str
    group = "two words"

    def __str__(self) -> str:
        return f"float64 {self.name}"

    def prepare(self, peer: str, device: str) -> Prepared:
        a, b = ((uniform(1024, 1024).double() / divisor).to(device) for divisor in (3, 7))
        step = functools.partial(FLOAT64_OPS[self.name], a, b)
        return Prepared(step, step)


def workloads(quick: bool) -> list[Workload]:
    if quick:
        steps = [TableStep(100_000, 128, loop=loop) for loop in ("SGD", "Adagrad")]
        others = [IndexOp("gather"), IndexOp("index_add"), IdColumn(63), Upload(10_000_000)]
        return [*steps, DenseGradient(100_000, 128), *others]
    large, larger, bert = (1_000_000, 128), (10_000_000, 128), (30_522, 768)
    return [
        *(TableStep(*table, loop=loop) for table in (large, larger) for loop in LOOPS),
        *(TableStep(*table, "bfloat16") for table in (large, larger)),
        *(TableStep(*table) for table in ((100_000, 128), bert, (2, 768))),
        TableStep(*large, distribution="zipf"),
        TableStep(*large, ids="uint32"),
        TableStep(*large, bags=True),
        Dlrm(),
        *(DenseGradient(*table) for table in (bert, (2, 768), large)),
        DenseGradient(*large, "bfloat16"),
        *map(IndexOp, INDEX_OPS),
        *map(FallbackOp, FALLBACK_OPS),
        *(IndexOp(name, 16_384) for name in ("index", "index_select")),
        *(Transformer(*model) for model in (("llama", 0.0), ("gpt2", 0.1))),  # their defaults
        *map(IdColumn, [19, 31, 63]),
        *map(Float64Op, FLOAT64_OPS),
        *map(NewLength, [1000, 100_000]),
        Upload(10_000_000),
    ]
