"""The indices of adaptive and fractional max pools, whose windows are unevenly spaced."""

import math
from collections.abc import Sequence

from lowering.hlo import build
from lowering.hlo.dtypes import S32, DType
from lowering.hlo.graph import Instruction, full
from lowering.ops.arguments import require, require_float, require_rank
from lowering.ops.checked_indexing import clamped, gather_within_rows
from lowering.ops.sorting import is_nan


def adaptive(x: Instruction, counts: list[int], index_type: DType) -> Instruction:
    sizes = _check("adaptive_max_pool", x, counts)
    along = []
    for size, count in zip(sizes, counts, strict=True):
        dims = (1, count, -(-size // max(count, 1)) + 1)
        window = build.iota(dims, 1)
        first, last = window * size / count, ((window + 1) * size - 1) / count
        along.append(build.minimum(first + build.iota(dims, 2), last))
    return _winners(x, along, index_type)


def fractional(
    x: Instruction, kernel: list[int], counts: list[int], samples: Instruction, index_type: DType
) -> Instruction:
    sizes = _check("fractional_max_pool", x, counts)
    planes = math.prod(x.dims[: -len(counts)])
    require(
        all(n + k - 1 <= size for n, k, size in zip(counts, kernel, sizes, strict=True)),
        f"fractional_max_pool: {counts} windows of {kernel} do not fit a size of {list(sizes)}",
    )
    require(
        samples.shape.size >= planes * len(counts) and samples.dims[-1:] == (len(counts),),
        f"fractional_max_pool: _random_samples needs {len(counts)} numbers for each channel of "
        f"each image, but has shape {list(samples.dims)}",
    )
    rows = build.reshape(samples, [samples.shape.size // len(counts), len(counts)])
    along = []
    for axis, (size, width, count) in enumerate(zip(sizes, kernel, counts, strict=True)):
        dims, spacing = (planes, count, width), (size - width) / max(count - 1, 1)
        column = build.pick(rows, 1, 1 - axis if len(counts) == 2 else axis)  # PyTorch's order
        sample = build.broadcast(build.slice_along(column, 0, 0, planes), dims, [0])
        window = build.iota(dims, 1)
        moved = (build.convert(window, sample.dtype) + sample) * spacing
        first = build.convert(moved, S32) - build.convert(sample * spacing, S32)
        first = build.select(window < count - 1, clamped(first, 0, size - width), size - width)
        along.append(first + build.iota(dims, 2))
    return _winners(x, along, index_type)


def _check(op: str, x: Instruction, counts: list[int]) -> tuple[int, ...]:
    require_float(op, "the input", x)
    require_rank(op, "the input", x, len(counts) + 1, len(counts) + 2)
    require(0 not in x.dims[1:], f"{op}: only the batch may be empty, but got {list(x.dims)}")
    return x.dims[-len(counts) :]


def _winners(x: Instruction, along: Sequence[Instruction], index_type: DType) -> Instruction:
    """`along` has each axis's places, by plane, window and element. The first greatest wins."""
    rank = len(along)
    outer, sizes = x.dims[:-rank], x.dims[-rank:]
    counts = [places.dims[1] for places in along]
    dims = (math.prod(outer), *counts, *(places.dims[2] for places in along))
    if 0 in dims:
        return full((*outer, *counts), 0, index_type)
    flat = full(dims, 0, S32)
    for axis, (places, size) in enumerate(zip(along, sizes, strict=True), 1):
        flat = flat * size + build.broadcast(places, dims, [0, axis, rank + axis])
    values = gather_within_rows(build.reshape(x, [dims[0], math.prod(sizes)]), flat)
    window = range(rank + 1, len(dims))
    greatest = build.broadcast(build.reduce(values, "maximum", window), dims, range(rank + 1))
    first = build.reduce(
        build.select(values.eq(greatest), flat, math.prod(sizes)), "minimum", window
    )
    last_nan = build.reduce(build.select(is_nan(values), flat, -1), "maximum", window)
    winners = build.select(last_nan >= 0, last_nan, first)
    return build.reshape(build.convert(winners, index_type), (*outer, *counts))
