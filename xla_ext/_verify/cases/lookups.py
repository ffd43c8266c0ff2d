"""Ops that read or write by index."""

import functools
import itertools
from collections.abc import Callable, Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from xla_ext._verify import references as ref
from xla_ext._verify.cases.case import Case, with_options


def _embeddings() -> Iterator[Case]:
    def lookup(weight: Tensor, ids: Tensor, **options: Any) -> Tensor:
        return F.embedding(ids, weight.clone(), **options)  # max_norm changes the table

    plain = Case("embedding", "", lookup, ref.embedding, [(7, 4)], [[[6, 2, 2], [0, 5, 2]]])
    yield from with_options(plain, {}, {"max_norm": 2.0})
    yield plain._replace(form="0-d", indices=[3])
    yield plain._replace(form="empty", indices=[np.zeros((2, 0), int)])
    options = {"padding_idx": -5}, {"scale_grad_by_freq": True}
    yield from with_options(plain._replace(op="embedding_dense_backward"), *options)


def _bags() -> Iterator[Case]:
    def bag(weight: Tensor, ids: Tensor, *offsets: Any, **options: Any) -> Tensor:
        return F.embedding_bag(ids, weight, *offsets, **options)

    ids = [6, 2, 2, 0, 5, 2, 1]
    ragged = Case("embedding_bag", "", bag, ref.embedding_bag, [(7, 3)], [ids, [0, 3, 3, 6, 7]])
    extras: list[dict[str, Any]] = [{}, {"include_last_offset": True, "padding_idx": 2}]
    modes = [{"mode": mode} for mode in ("sum", "mean", "max")]
    yield from with_options(ragged, *(mode | extra for mode in modes for extra in extras))
    yield from with_options(ragged, {"mode": "mean", "scale_grad_by_freq": True})
    yield from with_options(ragged._replace(form="2-d", indices=[[ids[:3], ids[3:6]]]), *modes[1:])
    yield ragged._replace(
        form="per_sample_weights",
        run=lambda w, s, *i: bag(w, *i, mode="sum", per_sample_weights=s, padding_idx=5),
        reference=lambda w, s, *i: ref.embedding_bag(
            w, *i, mode="sum", per_sample_weights=s, padding_idx=5
        ),
        shapes=[(7, 3), (7,)],
    )


def _brackets() -> Iterator[Case]:
    mask = np.array([True, False, True, True])
    keys: dict[str, tuple[Callable[..., Any], list[Any], tuple[int, ...]]] = {
        "x[i]": (lambda i: i, [[[3, 0], [1, 2]]], (2, 2, 5, 3)),
        "x[negative]": (lambda i: i, [[-1, 2, -4]], (5, 3)),
        "x[:, i, j]": (lambda i, j: (slice(None), i, j), [[[4], [1]], [2, 0]], (4, 2, 2)),
        "x[i, 1:, j]": (lambda i, j: (i, slice(1, None), j), [[3, 0], [2, 1]], (2, 4)),
        "x[None, ..., i]": (lambda i: (None, ..., i), [[2, 0]], (2,)),
        "x[mask, i]": (lambda i: (mask, i), [[4, 0, 2]], (3, 3)),
    }

    def on_device(key: Any, x: Tensor) -> Any:
        parts = key if isinstance(key, tuple) else (key,)
        return tuple(torch.tensor(mask).to(x.device) if part is mask else part for part in parts)

    def read(key: Callable[..., Any], x: Any, *indices: Any) -> Any:
        return x[on_device(key(*indices), x) if isinstance(x, Tensor) else key(*indices)]

    def write(key: Callable[..., Any], x: Any, values: Any, *indices: Any) -> Any:
        if not isinstance(x, Tensor):
            return x.at[key(*indices)].set(values)
        x = x.clone()
        x[on_device(key(*indices), x)] = values
        return x

    for form, (key, indices, values) in keys.items():
        reader, writer = functools.partial(read, key), functools.partial(write, key)
        yield Case("index", form, reader, reader, [(4, 5, 3)], indices)
        yield Case("index_put", f"{form} = v", writer, writer, [(4, 5, 3), values], indices)
    yield Case(
        "index_put",
        "accumulate",
        lambda x, v, i, j: x.index_put((i, j), v, accumulate=True),
        lambda x, v, i, j: x.at[i, j].add(v),
        [(4, 3), (5,)],
        [[3, 0, 3, 3, 1], [2, 0, 2, 1, 1]],
    )


def _along_a_dimension() -> Iterator[Case]:
    x, repeated, distinct = (3, 5), [4, 0, 4, 2], [4, 0, 1, 2]
    grid = [[4, 0, 4, 2], [1, 1, 1, 3]]
    distinct_grid = [distinct, [1, 3, 0, 4]]

    def case(op: str, reference: Any, index: Any, *source: tuple[int, ...], **options: Any) -> Case:
        """`op(x, 1, index, source)`; options go to the reference, and to a reducing op too."""
        passed = list(options.values())[:1] if op.endswith("reduce") else []
        keywords = {"include_self": options["include_self"]} if passed else {}
        return Case(
            op,
            " ".join(f"{name}={value}" for name, value in options.items() if passed),
            lambda x, *rest: getattr(x, op)(1, rest[-1], *rest[:-1], *passed, **keywords),
            lambda x, *rest: reference(x, 1, rest[-1], *rest[:-1], **options),
            [x, *source],
            [index],
        )

    yield case("index_select", ref.index_select, repeated)
    yield case("index_add", ref.index_reduce, repeated, (3, 4), how="sum")
    yield case("index_copy", ref.index_copy, distinct, (3, 4))
    yield case("index_fill", ref.index_copy, [-1, 0, 2], ())._replace(form="negative")
    yield case("index_fill", ref.index_copy, distinct, ())
    yield case("gather", ref.gather, grid)
    yield case("scatter", ref.scatter, distinct_grid, (2, 4))
    yield case("scatter_add", ref.scatter_reduce, grid, (2, 4), how="sum")
    for how, include_self in itertools.product(
        ("sum", "prod", "mean", "amax", "amin"), (True, False)
    ):
        yield case(
            "scatter_reduce", ref.scatter_reduce, grid, (2, 4), how=how, include_self=include_self
        )
        if how != "sum":
            yield case(
                "index_reduce",
                ref.index_reduce,
                repeated,
                (3, 4),
                how=how,
                include_self=include_self,
            )
    yield Case(
        "scatter",
        "number",
        lambda x, i: x.scatter(-1, i, 2.5),
        lambda x, i: ref.scatter(x, -1, i, 2.5),
        [x],
        [grid],
    )
    yield Case(
        "take_along_dim",
        "",
        lambda x, i: x.take_along_dim(i, 1),
        lambda x, i: jnp.take_along_axis(x, i, 1),
        [x],
        [[repeated]],
    )


def _flat() -> Iterator[Case]:
    yield Case("take", "", torch.take, lambda x, i: x.ravel()[i], [(3, 5)], [[[14, 0], [7, 7]]])
    yield Case("take", "negative", torch.take, lambda x, i: x.ravel()[i], [(3, 5)], [[-15, -1]])
    put = Case(
        "put",
        "",
        lambda x, v, i, **options: x.put(i, v, **options),
        lambda x, v, i, **options: ref.put(x, i, v, **options),
        [(3, 5), (3,)],
        [[14, 0, 7]],
    )
    yield put
    yield from with_options(put._replace(indices=[[7, 0, 7]]), {"accumulate": True})


def _classes() -> Iterator[Case]:
    def weighted(loss: Any, as_array: Any, x: Any, target: Any, **options: Any) -> Any:
        return loss(x, target, as_array([0.5, 2.0, 1.0, 0.25], x), **options)

    def as_tensor(values: list[float], like: Tensor) -> Tensor:
        return torch.tensor(values, dtype=like.dtype).to(like.device)

    targets: dict[str, tuple[tuple[int, ...], Any]] = {
        "1-d": ((5, 4), [3, 0, 1, 1, 2]),
        "2-d": ((2, 4, 1, 3), [[[3, 0, 1]], [[1, 1, 2]]]),
    }
    for op, (form, (shape, target)) in itertools.product(
        ("nll_loss", "cross_entropy"), targets.items()
    ):
        plain = Case(op, form, getattr(F, op), getattr(ref, op), [shape], [target])
        with_weight = plain._replace(
            form=f"{form} weight",
            run=functools.partial(weighted, plain.run, as_tensor),
            reference=functools.partial(weighted, plain.reference, lambda v, _: jnp.array(v)),
        )
        extra = {"ignore_index": 1} | ({"label_smoothing": 0.2} if op == "cross_entropy" else {})
        yield from with_options(plain, {}, extra | {"reduction": "sum"})
        yield from with_options(with_weight, extra, extra | {"reduction": "none"})
    yield Case("nll_loss", "label -100", F.nll_loss, ref.nll_loss, [(3, 4)], [[3, -100, 1]])
    for form, labels in (("multi", [3, 0]), ("multilabel", [[3, 0, -1, 1], [2, -1, 0, 0]])):
        loss = f"{form}_margin_loss"
        yield Case("margin_loss", form, getattr(F, loss), getattr(ref, loss), [(2, 4)], [labels])
    yield Case(
        "one_hot", "", F.one_hot, lambda i: jax.nn.one_hot(i, 5, dtype=int), [], [[[4, 0, 2]]]
    )


FAMILIES = _embeddings, _bags, _brackets, _along_a_dimension, _flat, _classes
