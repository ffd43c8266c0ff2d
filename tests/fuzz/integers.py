"""Runs random int64 and uint64 programs with downcast on, against JAX in 64-bit mode.

A program runs in one of torch_xla's modes, may end a step after any op, and may run again on values
of another size. Exits with 1 if a result is wrong, refused or takes too long. XLA_EXT_BACKEND runs
it under a rehearsal, and USUAL_CODEGEN=1 has XLA optimise as it does for users.
"""

import argparse
import collections
import enum
import functools
import operator
import os
import random
import sys
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import torch
from tqdm import tqdm

from _xla_ext_worker import Died, TimedOut, WorkerProcess
from bench import contenders

SIZE = 4
_CENTRES = (0, 0, 2**15, 2**20, -(2**20), 2**31, -(2**31), 2**32, 2**40, 2**63, -(2**63), 2**64)
_PLACES = [2, 0, 2, 1]


class Step(NamedTuple):
    """One operation on two vectors and a Python int, in each library."""

    in_torch: Callable[..., Any]
    in_jax: Callable[..., Any]


def _same(function: Callable[..., Any]) -> Step:
    return Step(function, function)


def _by_name(torch_name: str, jax_name: str) -> Step:
    return Step(
        lambda a, b, _: getattr(torch, torch_name)(a, b),
        lambda a, b, _: getattr(jnp, jax_name)(a, b),
    )


def _nonzero(x: Any) -> Any:
    return x + (x == 0)


def _places(like: torch.Tensor) -> torch.Tensor:
    return torch.tensor(_PLACES).to(like.device)


def _tiled(x: torch.Tensor, count: int) -> torch.Tensor:
    """torch_xla's `repeat` has an operand for each copy."""
    return x.expand(count, SIZE).flatten()


def _operator_steps(name: str) -> dict[str, Step]:
    apply = getattr(operator, name)
    return {
        name: _same(lambda a, b, _: apply(a, b)),
        f"{name} k": _same(lambda a, _, k: apply(a, k)),
    }


_OPERATORS = ("add", "sub", "mul", "and_", "or_", "xor")
STEPS: dict[str, Step] = {
    **{name: step for each in _OPERATORS for name, step in _operator_steps(each).items()},
    "floor divide": _same(lambda a, b, _: a // _nonzero(b)),
    "floor divide k": _same(lambda a, _, k: a // (k or 3)),
    "remainder": _same(lambda a, b, _: a % _nonzero(b)),
    "remainder k": _same(lambda a, _, k: a % (k or 3)),
    "truncating divide": Step(
        lambda a, b, _: a.div(_nonzero(b), rounding_mode="trunc"),
        lambda a, b, _: jax.lax.div(a, _nonzero(b)),
    ),
    "fmod": Step(lambda a, b, _: a.fmod(_nonzero(b)), lambda a, b, _: jax.lax.rem(a, _nonzero(b))),
    "power": _same(lambda a, b, _: a ** (b & 7)),
    "power k": _same(lambda a, _, k: a ** (k % 6)),
    "shift left": _same(lambda a, b, _: a << (b & 63)),
    "shift left k": _same(lambda a, _, k: a << k % 63),
    "shift right": _same(lambda a, b, _: a >> (b & 63)),
    "shift right k": _same(lambda a, _, k: a >> k % 63),
    "negate": _same(lambda a, *_: -a),
    "abs": _same(lambda a, *_: abs(a)),
    "invert": _same(lambda a, *_: ~a),
    "sign": Step(lambda a, *_: a.sign(), lambda a, *_: jnp.sign(a)),
    "compare": _same(lambda a, b, k: (a < b) * b + (a >= k)),
    "where": Step(lambda a, b, k: torch.where(a > k, a, b), lambda a, b, k: jnp.where(a > k, a, b)),
    "fill": Step(lambda a, b, k: a.masked_fill(a < b, k), lambda a, b, k: jnp.where(a < b, k, a)),
    "maximum": _by_name("maximum", "maximum"),
    "minimum": _by_name("minimum", "minimum"),
    "clamp": Step(lambda a, _, k: a.clamp(min=k), lambda a, _, k: jnp.maximum(a, k)),
    "through float": Step(
        lambda a, *_: (a.float() / 4).long(),
        lambda a, *_: (a.astype("float32") / 4).astype("int64"),
    ),
    "through int32": Step(
        lambda a, *_: a.int().long(), lambda a, *_: a.astype("int32").astype("int64")
    ),
    "sum": _same(lambda a, b, _: b + a.sum()),
    "prod": _same(lambda a, b, _: b ^ a.prod()),
    "max": _same(lambda a, b, _: b - a.max()),
    "argmin": _same(lambda a, b, _: b + a.argmin()),
    "cumsum": _same(lambda a, *_: a.cumsum(0)),
    "sort": Step(lambda a, *_: a.sort().values, lambda a, *_: jnp.sort(a)),
    "flip": Step(lambda a, *_: a.flip(0), lambda a, *_: a[::-1]),
    "gather": _same(lambda a, b, _: a[b & SIZE - 1]),
    "matmul": _same(lambda a, b, _: (a.reshape(2, 2) @ b.reshape(2, 2)).reshape(SIZE)),
    "scatter add": Step(
        lambda a, b, _: a.index_add(0, _places(a), b),
        lambda a, b, _: a.at[np.array(_PLACES)].add(b),
    ),
    "assign": Step(
        lambda a, b, _: a.index_put((_places(a)[1:],), b[:3]),
        lambda a, b, _: a.at[np.array(_PLACES[1:])].set(b[:3]),
    ),
    # These are long enough for the forms that only large arrays get.
    "unique": Step(
        lambda a, b, _: torch.cat([_tiled(a, 2**10).unique(), b])[:SIZE],
        lambda a, b, _: jnp.concatenate([np.unique(a), b])[:SIZE],
    ),
    "search": Step(
        lambda a, b, _: torch.searchsorted(_tiled(b, 5).sort().values, _tiled(a, 2**14))[-SIZE:],
        lambda a, b, _: jnp.array(np.searchsorted(np.sort(np.tile(b, 5)), a)),
    ),
    "running count": Step(
        lambda a, b, _: _tiled(a < b, 2**14 + 1).cumsum(0, dtype=torch.int32)[-SIZE:] + a,
        lambda a, b, _: jnp.array(np.tile(a < b, 2**14 + 1).cumsum()[-SIZE:]) + a,
    ),
    "long gather": Step(lambda a, b, _: a[_tiled(b & 3, 2**12)][-SIZE:], lambda a, b, _: a[b & 3]),
    "long sum": Step(lambda a, b, _: b + _tiled(a, 547).sum(), lambda a, b, _: b + a.sum() * 547),
    "long min": Step(lambda a, b, _: b - _tiled(a, 547).min(), lambda a, b, _: b - a.min()),
    "column add": Step(
        lambda a, b, _: a.reshape(2, 2).index_add(1, b[:2] & 1, b.reshape(2, 2)).reshape(SIZE),
        lambda a, b, _: a.reshape(2, 2).at[:, b[:2] & 1].add(b.reshape(2, 2)).reshape(SIZE),
    ),
    "scatter max": Step(
        lambda a, b, _: a.scatter_reduce(0, _places(a), b, "amax"),
        lambda a, b, _: a.at[np.array(_PLACES)].max(b),
    ),
}
# PyTorch promotes no other type to uint64, and torch_xla's `*` refuses it.
_ON_UNSIGNED = [
    *(name for each in _OPERATORS if each != "mul" for name in (each, f"{each} k")),
    *("floor divide k", "remainder k", "power", "power k", "shift left", "shift left k"),
    *("shift right", "shift right k", "negate", "invert", "where", "fill", "maximum", "minimum"),
    *("clamp", "sum", "prod", "max", "cumsum", "sort", "flip", "matmul", "scatter add"),
    "scatter max",
]
# Many programs end in one of these, so that a wide intermediate value has a result that fits.
_ENDINGS = (("remainder k", 2**31 - 1), ("shift right k", 32), ("through int32", 0), ("add k", 0))
# Each with its share of the programs.
MODES = {"lazy": 11, "eager": 4, "compiled": 2, "spmd": 3}
_SPMD_DEVICES = 2
_SECONDS_FOR_A_PROGRAM = 60


class Outcome(enum.StrEnum):
    EXACT = "exact"
    REFUSED = "refused"
    WRONG = "wrong"
    TOO_SLOW = "too slow"


class Program(NamedTuple):
    dtype: str
    mode: str
    runs: list[list[list[int]]]  # the two inputs of each
    steps: list[tuple[str, int, int, int]]  # a name, two earlier values, and a Python int
    syncs: set[int]  # the steps after which every value so far is stored

    def run(self, inputs: Sequence[Any], library: str, sync: Callable[[], object] = int) -> Any:
        values = list(inputs)
        for number, (name, a, b, k) in enumerate(self.steps):
            values.append(getattr(STEPS[name], library)(values[a], values[b], k))
            if library == "in_torch" and self.dtype == "uint64":  # as `cumsum` gives int64
                values[-1] = values[-1].to(torch.uint64)
            if number in self.syncs:
                sync()
        return values[-1]

    def tensors(self, inputs: list[list[int]]) -> list[torch.Tensor]:
        return [torch.tensor(x, dtype=getattr(torch, self.dtype)) for x in inputs]


def generate(seed: int) -> Program:
    rng = random.Random(seed)
    is_signed = rng.random() < 0.85

    def number(bits: int) -> int:
        least = -(2 ** (bits - 1)) if is_signed else 0
        value = rng.choice(_CENTRES) + rng.choice([rng.randint(-3, 3), rng.randint(-999, 999)])
        return value if least <= value < least + 2**bits else number(bits)

    def vector() -> list[int]:
        bits = rng.choice([2, 21, 32, 64])
        values = [rng.randint(0, 1) if bits == 2 else number(bits) for _ in range(SIZE)]
        return [max(x, ~x) for x in values] if rng.random() < 0.3 else values

    count, names = rng.randint(2, 6), [*STEPS] if is_signed else _ON_UNSIGNED
    steps = [
        (rng.choice(names), n + 1, rng.randint(0, n + 1), number(64 if is_signed else 63))
        for n in range(count)
    ]
    if is_signed and rng.random() < 0.5:
        ending, k = rng.choice(_ENDINGS)
        steps.append((ending, count + 1, 0, k))
    (mode,) = rng.choices([*MODES], [*MODES.values()])
    runs = [[vector(), vector()] for _ in range(rng.choice([1, 1, 1, 1, 1, 2]))]
    syncs = {n for n in range(len(steps) - 1) if mode != "compiled" and rng.random() < 0.1}
    return Program("int64" if is_signed else "uint64", mode, runs, steps, syncs)


def judge(seed: int) -> Outcome:
    """A program for SPMD needs a process that was started for it."""
    program = generate(seed)
    function: Callable[..., Any] = functools.partial(program.run, library="in_torch")
    if program.mode == "compiled":
        torch._dynamo.reset()
        function = torch.compile(function, backend="openxla")
    for inputs in program.runs:
        with jax.enable_x64():
            expected = program.run([jnp.array(x, program.dtype) for x in inputs], "in_jax").tolist()
        try:
            actual = _on_device(program, function, inputs)
        except RuntimeError as error:
            if "xla-ext" not in str(error):
                raise RuntimeError(f"seed {seed}: {program}") from error
            return Outcome.REFUSED
        if actual != expected:
            return Outcome.WRONG
    return Outcome.EXACT


def _on_device(program: Program, function: Callable[..., Any], inputs: list[list[int]]) -> Any:
    import torch_xla
    from torch_xla.distributed import spmd

    with torch_xla.experimental.eager_mode_context(program.mode == "eager"):
        tensors = [x.to("xla") for x in program.tensors(inputs)]
        if program.mode == "spmd":
            mesh = spmd.Mesh(range(_SPMD_DEVICES), (_SPMD_DEVICES,), ("devices",))
            spmd.mark_sharding(tensors[0], mesh, ("devices",))
        return function(tensors, sync=torch_xla.sync).tolist()


def enter(is_spmd: bool) -> None:
    # Each kept executable holds memory maps, of which a process has a limited number.
    os.environ["XLA_COMPILATION_CACHE_SIZE"] = "256"
    if not os.getenv("USUAL_CODEGEN"):
        os.environ.setdefault("XLA_FLAGS", contenders.QUICK_COMPILES)
    if is_spmd:
        os.environ.update(XLA_USE_SPMD="1", CPU_NUM_DEVICES=str(_SPMD_DEVICES))
    contenders.enter("xla-ext")


def outcomes_of(seeds: Sequence[int], is_spmd: bool, progress: Any) -> dict[int, Outcome]:
    outcomes = {}
    with WorkerProcess(functools.partial(enter, is_spmd), _SECONDS_FOR_A_PROGRAM) as worker:
        for seed in seeds:
            try:
                outcomes[seed] = worker.run(judge, seed)
            except Died as death:
                outcomes[seed] = Outcome.TOO_SLOW if isinstance(death, TimedOut) else Outcome.WRONG
            if outcomes[seed] is not Outcome.EXACT:
                tqdm.write(f"seed {seed}: {outcomes[seed]}: {generate(seed)}")
            progress.update()
    return outcomes


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--programs", type=int, default=10_000)
    parser.add_argument("--seed", type=int, default=0, help="that of the first program")
    parser.add_argument("--jobs", type=int, default=os.cpu_count())
    options = parser.parse_args()

    modes = {n: generate(n).mode for n in range(options.seed, options.seed + options.programs)}
    counts: collections.Counter[tuple[str, Outcome]] = collections.Counter()
    for is_spmd in (True, False):
        seeds = [seed for seed, mode in modes.items() if (mode == "spmd") == is_spmd]
        shares = [seeds[first :: options.jobs] for first in range(options.jobs)]
        with tqdm(total=len(seeds), disable=None) as bar, ThreadPoolExecutor(options.jobs) as pool:
            for each in pool.map(
                functools.partial(outcomes_of, is_spmd=is_spmd, progress=bar), shares
            ):
                counts.update((modes[seed], outcome) for seed, outcome in each.items())
    print(f"{'':10}" + "".join(f"{outcome:>9}" for outcome in Outcome))
    for mode in MODES:
        print(f"{mode:10}" + "".join(f"{counts[mode, outcome]:9}" for outcome in Outcome))
    return int(any(outcome is not Outcome.EXACT for _, outcome in counts))


if __name__ == "__main__":
    sys.exit(main())
