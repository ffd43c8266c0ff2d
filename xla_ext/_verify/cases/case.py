"""One form of an op, in PyTorch and in JAX."""

import functools
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np


class Case(NamedTuple):
    """`run` and `reference` take a float array for each of `shapes`, then each of `indices`."""

    op: str
    form: str
    run: Callable[..., Any]
    reference: Callable[..., Any]
    shapes: list[tuple[int, ...]]
    indices: list[Any]
    keeps_index_dtype: bool = False

    def __str__(self) -> str:
        return f"{self.op} {self.form}".strip()

    @property
    def has_negative_index(self) -> bool:
        return any((np.asarray(index) < 0).any() for index in self.indices)


def with_options(case: Case, *choices: dict[str, Any]) -> Iterator[Case]:
    for options in choices:
        yield case._replace(
            form=" ".join([case.form, *(f"{k}={v}" for k, v in options.items())]).strip(),
            run=functools.partial(case.run, **options),
            reference=functools.partial(case.reference, **options),
        )
