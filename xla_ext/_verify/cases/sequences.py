"""Ops that search, order, group or select along a sequence."""

import functools
from collections.abc import Iterator
from typing import Any

import jax
import jax.numpy as jnp
import torch
from torch import Tensor

from xla_ext._verify import references as ref
from xla_ext._verify.cases.case import Case, with_options

_TIED = [[2, 5, 5, 1, 5, 6, 1], [7, 7, 0, 3, 0, 3, 3]]


def _searches() -> Iterator[Case]:
    def by_rows(boundaries: Any, values: Any, side: str) -> Any:
        return jax.vmap(functools.partial(jnp.searchsorted, side=side))(boundaries, values)

    many = [[n // 2 * 3 for n in range(40)], [n * 50_000_001 for n in range(40)]]
    values = [[0, 3, 4, 57, 58], [50_000_000, 50_000_001, 50_000_002, 2_000_000_000, 0]]
    search = Case(
        "searchsorted",
        "",
        functools.partial(torch.searchsorted, out_int32=True),
        by_rows,
        [],
        [many, values],
    )
    yield Case(
        "searchsorted",
        "floats, with a sorter",
        lambda b, v, order: torch.searchsorted(b.float(), v.float(), sorter=order, out_int32=True),
        lambda b, v, order: jnp.searchsorted(b[order], v),
        [],
        [[900_001, 3, 900_002], [3, 900_002, 900_003], [1, 0, 2]],
    )
    yield from with_options(search, {"side": "left"}, {"side": "right"})
    yield Case(
        "bucketize",
        "",
        functools.partial(torch.bucketize, right=True, out_int32=True),
        jnp.digitize,
        [],
        [_TIED, [1, 3, 3, 6]],
    )


def _segments() -> Iterator[Case]:
    yield Case(
        "packed_sequence",
        "",
        lambda x: torch.nn.utils.rnn.pack_padded_sequence(x, [3, 1]).data,
        lambda x: jnp.concatenate([x[0], x[1:3, 0]]),
        [(4, 2, 3)],
        [],
    )
    for form, size in (("", None), ("output_size", 6)):
        yield Case(
            "repeat_interleave",
            form,
            functools.partial(torch.repeat_interleave, dim=0, output_size=size),
            functools.partial(jnp.repeat, axis=0),
            [(4, 3)],
            [[2, 0, 3, 1]],
        )
    by_offsets = Case(
        "segment_reduce",
        "offsets",
        lambda x, ends, reduce: torch.segment_reduce(x, reduce, offsets=ends, initial=0.5),
        lambda x, ends, reduce: ref.segment_reduce(x, ends, reduce, 0.5),
        [(7, 2)],
        [[1, 3, 3, 6]],
    )
    yield from with_options(by_offsets, {"reduce": "sum"}, {"reduce": "prod"}, {"reduce": "min"})
    by_lengths = by_offsets._replace(
        form="lengths",
        run=lambda x, lengths, reduce: torch.segment_reduce(x, reduce, lengths=lengths),
        reference=lambda x, lengths, reduce: ref.segment_reduce(
            x, jnp.cumulative_sum(lengths, include_initial=True), reduce
        ),
        indices=[[2, 4, 1]],
    )
    yield from with_options(by_lengths, {"reduce": "mean"}, {"reduce": "max"})


def _values_and_places() -> Iterator[Case]:
    def cases(op: str, places: Any) -> Iterator[Case]:
        def run(x: Tensor) -> Any:
            return getattr(x, op)(1)

        def values(x: Any) -> Any:
            found = places(jax.lax.stop_gradient(x))
            return jnp.take_along_axis(x, found.reshape(len(x), -1), 1).reshape(found.shape)

        yield Case(op, "places of ties", lambda i: run(i).indices, places, [], [_TIED])
        if op != "mode":  # among distinct floats it is only a minimum
            yield Case(op, "", lambda x: run(x).values, values, [(2, 20)], [])

    yield from cases("cummax", ref.places_of_running_maximum)
    yield from cases("cummin", lambda x: ref.places_of_running_maximum(-x))
    yield from cases("median", lambda x: x.argsort(1, stable=True)[:, (x.shape[1] - 1) // 2])
    yield from cases("mode", ref.place_of_mode)


def _masks() -> Iterator[Case]:
    flags = [[0, 1, 1, 0], [1, 0, 0, 0]]
    for form, mask in (("rows", [[[flag] for flag in row] for row in flags]), ("", [1, 0, 1])):
        yield Case(
            "masked_scatter",
            form,
            lambda x, source, i: x.masked_scatter(i.bool(), source),
            ref.masked_scatter,
            [(2, 4, 3), (6, 3)],
            [mask],
        )
    yield Case(
        "masked_select",
        "",
        lambda x, i: x.masked_select(i.bool()),
        lambda x, i: x[:, i > 0].ravel(),
        [(3, 2, 4)],
        [flags],
    )
    yield Case(
        "nonzero",
        "static",
        functools.partial(torch.nonzero_static, size=4),
        functools.partial(jnp.argwhere, size=4, fill_value=-1),
        [],
        [flags],
    )
    yield Case("nonzero", "", torch.nonzero, jnp.argwhere, [], [flags])


def _groups() -> Iterator[Case]:
    def joined(parts: Any) -> Any:
        if isinstance(parts[0], Tensor):
            return torch.cat([part.flatten().long() for part in parts])
        return jnp.concatenate([part.ravel() for part in parts])

    wanted: dict[str, Any] = {"return_inverse": True, "return_counts": True}
    rows = [[5, 1, 9], [2, 7, 7], [5, 1, 9], [5, 1, 3]]
    for form, axis, ids in (("rows", 0, rows), ("", None, [[2**31 - 1, 4, 70_000], [4, 0, 4]])):
        yield Case(
            "unique",
            form,
            functools.partial(lambda dim, i: joined(torch.unique(i, dim=dim, **wanted)), axis),
            functools.partial(lambda dim, i: joined(jnp.unique(i, axis=dim, **wanted)), axis),
            [],
            [ids],
        )
    yield Case(
        "unique",
        "consecutive",
        torch.unique_consecutive,
        lambda i: i[jnp.diff(i, prepend=-1) != 0],
        [],
        [_TIED[1]],
        keeps_index_dtype=True,
    )
    yield Case(
        "bincount",
        "weights",
        lambda i: torch.bincount(i, i.float() / 4, minlength=9),
        lambda i: jnp.bincount(i, i / 4, minlength=9),
        [],
        [_TIED[0]],
    )
    yield Case("bincount", "", torch.bincount, jnp.bincount, [], [_TIED[1]])


FAMILIES = _searches, _segments, _values_and_places, _masks, _groups
