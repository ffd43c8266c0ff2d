"""Runs random int64 programs with downcast on, and compares them with JAX in 64-bit mode.

A result must be exact, or refused because it does not fit 32 bits. Exits with 1 if one is wrong,
or if a program is refused although its inputs and results fit. XLA_EXT_BACKEND runs it under a
rehearsal.
"""

import argparse
import collections
import enum
import operator
import os
import random
import sys
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import torch
from tqdm import tqdm

from bench import contenders

SIZE = 4
_CENTRES = (0, 0, 2**15, 2**31, -(2**31), 2**32, 2**40, 2**63, -(2**63))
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
    "scatter max": Step(
        lambda a, b, _: a.scatter_reduce(0, _places(a), b, "amax"),
        lambda a, b, _: a.at[np.array(_PLACES)].max(b),
    ),
}
# Most programs end in one of these, so that a wide intermediate value has a result that fits.
_ENDINGS = (("remainder k", 2**31 - 1), ("shift right k", 32), ("through int32", 0), ("add k", 0))


class Outcome(enum.StrEnum):
    EXACT = "exact"
    REFUSED = "refused, and does not fit"
    FALSE_ALARM = "refused, although it fits"
    WRONG = "wrong"


class Program(NamedTuple):
    inputs: list[list[int]]
    steps: list[tuple[str, int, int, int]]  # a name, two earlier values, and a Python int

    def run(self, values: list[Any], library: str) -> Any:
        for name, a, b, k in self.steps:
            values.append(getattr(STEPS[name], library)(values[a], values[b], k))
        return values[-1]


def generate(seed: int) -> Program:
    rng = random.Random(seed)

    def number(bits: int) -> int:
        limit = 2 ** (bits - 1)
        value = rng.choice(_CENTRES) + rng.choice([rng.randint(-3, 3), rng.randint(-999, 999)])
        return value if -limit <= value < limit else number(bits)

    inputs = [[number(32) for _ in range(SIZE)] for _ in range(2)]
    count = rng.randint(2, 6)
    steps = [(rng.choice([*STEPS]), n + 1, rng.randint(0, n + 1), number(64)) for n in range(count)]
    ending, k = rng.choice(_ENDINGS)
    return Program(inputs, [*steps, (ending, count + 1, 0, k)])


def judge(seed: int) -> Outcome:
    program = generate(seed)
    with jax.enable_x64():
        expected = program.run([jnp.array(x) for x in program.inputs], "in_jax").tolist()
    try:
        actual = program.run(
            [torch.tensor(x).to("xla") for x in program.inputs], "in_torch"
        ).tolist()
    except RuntimeError as error:
        if "does not fit 32 bits" not in str(error):
            raise RuntimeError(f"seed {seed}: {program}") from error
        fits = all(-(2**31) <= value < 2**31 for value in expected)
        return Outcome.FALSE_ALARM if fits else Outcome.REFUSED
    return Outcome.EXACT if actual == expected else Outcome.WRONG


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--programs", type=int, default=10_000)
    parser.add_argument("--seed", type=int, default=0, help="that of the first program")
    parser.add_argument("--jobs", type=int, default=os.cpu_count())
    options = parser.parse_args()

    # Each kept executable holds memory maps, of which a process has a limited number.
    os.environ["XLA_COMPILATION_CACHE_SIZE"] = "64"
    os.environ.setdefault("XLA_FLAGS", contenders.QUICK_COMPILES)
    seeds = range(options.seed, options.seed + options.programs)
    counts: collections.Counter[Outcome] = collections.Counter()
    with ProcessPoolExecutor(
        options.jobs, get_context("spawn"), contenders.enter, ("xla-ext",)
    ) as pool:
        outcomes = tqdm(pool.map(judge, seeds, chunksize=10), total=len(seeds), disable=None)
        for seed, outcome in zip(seeds, outcomes, strict=True):
            counts[outcome] += 1
            if outcome in (Outcome.WRONG, Outcome.FALSE_ALARM):
                tqdm.write(f"seed {seed}: {outcome}: {generate(seed)}")
    for outcome in Outcome:
        print(f"{outcome:28}{counts[outcome]:7}{counts[outcome] / len(seeds):8.1%}")
    return int(counts[Outcome.WRONG] + counts[Outcome.FALSE_ALARM] > 0)


if __name__ == "__main__":
    sys.exit(main())
