"""grid_sample in two and three dimensions, as a weighted sum of gathered rows."""

import functools
import itertools
import math
import operator
from collections.abc import Iterable
from typing import NamedTuple

from lowering.hlo import build
from lowering.hlo.dtypes import S32
from lowering.hlo.graph import Instruction, full
from lowering.ops import checked_indexing
from lowering.ops.arguments import require, require_float, require_same_dtype
from lowering.ops.checked_indexing import Positions

# PyTorch's numbers for `mode` and `padding_mode`.
_BILINEAR, _NEAREST, _BICUBIC = range(3)
_ZEROS, _BORDER, _REFLECTION = range(3)
_CUBIC = -0.75


class _Options(NamedTuple):
    mode: int
    padding: int
    aligns_corners: bool


class _Tap(NamedTuple):
    """Along one axis, one of the pixels that each point draws on."""

    place: Instruction  # a whole number as a float, which may be outside the image
    weight: Instruction
    slope: Instruction  # of the weight, by the point's coordinate in the grid


class _Corner(NamedTuple):
    """One tap along each axis."""

    rows: Positions
    taps: tuple[_Tap, ...]


def grid_sample(x: Instruction, grid: Instruction, *options: int) -> Instruction:
    corners, table = _corners(x, grid, *options), _as_rows(x)
    terms = (
        _scaled(checked_indexing.gather(table, [0], [rows]), (tap.weight for tap in taps))
        for rows, taps in corners
    )
    return _as_image(_sum(terms), (*x.dims[:2], *grid.dims[1:-1]), like=x)


def grid_sample_backward(
    grad: Instruction, x: Instruction, grid: Instruction, *options: int
) -> tuple[Instruction, Instruction]:
    corners, table, shares = _corners(x, grid, *options), _as_rows(x), _as_rows(grad)
    to_table = table.like(0)
    to_axes: list[list[Instruction]] = [[] for _ in x.dims[2:]]
    for rows, taps in corners:
        updates = _scaled(shares, (tap.weight for tap in taps))
        to_table = checked_indexing.scatter(to_table, [0], [rows], updates, "add")
        to_weight = build.reduce(checked_indexing.gather(table, [0], [rows]) * shares, "add", [1])
        for axis, terms in enumerate(to_axes):
            factors = (tap.slope if n == axis else tap.weight for n, tap in enumerate(taps))
            terms.append(functools.reduce(operator.mul, factors, to_weight))
    to_grid = build.stack([_sum(terms) for terms in reversed(to_axes)])
    to_grid = build.reshape(build.convert(to_grid, grid.dtype), grid.dims)
    return _as_image(to_table, x.dims, like=x), to_grid


def _as_rows(image: Instruction) -> Instruction:
    """A row of channels for each pixel."""
    moved = build.transpose(image, [0, *range(2, image.rank), 1])
    rows = build.reshape(moved, [math.prod(moved.dims[:-1]), moved.dims[-1]])
    return build.convert(rows, checked_indexing.accumulator(image.dtype))


def _as_image(rows: Instruction, dims: tuple[int, ...], like: Instruction) -> Instruction:
    moved = build.reshape(build.convert(rows, like.dtype), (dims[0], *dims[2:], dims[1]))
    return build.untranspose(moved, [0, *range(2, len(dims)), 1])


def _scaled(rows: Instruction, factors: Iterable[Instruction]) -> Instruction:
    return rows * build.broadcast(functools.reduce(operator.mul, factors), rows.dims, [0])


def _sum(terms: Iterable[Instruction]) -> Instruction:
    return functools.reduce(operator.add, terms)


def _corners(
    x: Instruction, grid: Instruction, mode: int, padding: int, aligns: int
) -> list[_Corner]:
    sizes, options = x.dims[2:], _Options(mode, padding, bool(aligns))
    require_same_dtype("grid_sample", input=x, grid=grid)
    require_float("grid_sample", "the input", x)
    require(
        x.rank == grid.rank > 3
        and (grid.dims[0], grid.dims[-1]) == (x.dims[0], len(sizes))
        and 0 not in sizes,
        "grid_sample: the grid must have the input's batch and rank, and a coordinate for each of "
        f"its other dimensions, but has shape {list(grid.dims)} for an input of {list(x.dims)}",
    )
    require(mode != _BICUBIC or len(sizes) == 2, "grid_sample: bicubic needs a 4-D input")
    points = build.reshape(grid, [math.prod(grid.dims[:-1]), len(sizes)])
    points = build.convert(points, checked_indexing.accumulator(grid.dtype))
    along = [
        _taps(build.pick(points, 1, len(sizes) - 1 - axis), size, options)
        for axis, size in enumerate(sizes)
    ]
    images = build.flatten(build.iota(grid.dims[:-1], 0))
    return [_Corner(_rows(images, taps, sizes), taps) for taps in itertools.product(*along)]


def _rows(images: Instruction, taps: tuple[_Tap, ...], sizes: tuple[int, ...]) -> Positions:
    rows = Positions(images)
    for (place, *_), size in zip(taps, sizes, strict=True):
        is_inside = (place >= 0) & (place < size)
        own = checked_indexing.clamped(build.convert(place, S32), 0, size - 1)
        rows = Positions(rows.values * size + own, rows.valid).only(is_inside)
    return rows


def _taps(coordinate: Instruction, size: int, options: _Options) -> list[_Tap]:
    scale = (size - 1) / 2 if options.aligns_corners else size / 2
    pixel = (coordinate + 1) * scale - (0 if options.aligns_corners else 0.5)
    if options.mode == _BICUBIC:
        left = pixel.elementwise("floor")
        return [
            _Tap(_padded(left + n, size, options)[0], weight, slope * scale)
            for n, (weight, slope) in enumerate(_cubic_weights(pixel - left), -1)
        ]
    pixel, slope = _padded(pixel, size, options)
    if options.mode == _NEAREST:
        return [_Tap(pixel.elementwise("round-nearest-even"), pixel.like(1), pixel.like(0))]
    left = pixel.elementwise("floor")
    return [
        _Tap(left, left + 1 - pixel, slope * -scale),
        _Tap(left + 1, pixel - left, slope * scale),
    ]


def _padded(pixel: Instruction, size: int, options: _Options) -> tuple[Instruction, Instruction]:
    """A coordinate brought into the image, and its slope."""
    slope = full(pixel.dims, 1, pixel.dtype)
    if options.padding == _ZEROS:
        return pixel, slope
    if options.padding == _REFLECTION and size > 1:
        edge, span = (0, size - 1) if options.aligns_corners else (-0.5, size)
        periods = ((pixel - edge) / (2 * span) + 0.5).elementwise("floor")
        offset = pixel - edge - periods * (2 * span)
        pixel, slope = offset.elementwise("abs") + edge, build.select(offset < 0, -1, slope)
    is_inside = (pixel > 0) & (pixel < size - 1)
    return build.minimum(build.maximum(pixel, 0), size - 1), build.select(is_inside, slope, 0)


def _cubic_weights(t: Instruction) -> list[tuple[Instruction, Instruction]]:
    """Keys' cubic and its slope by `t`, for the four pixels around a point."""

    def near(d: Instruction, sign: int) -> tuple[Instruction, Instruction]:
        weight = (d * (_CUBIC + 2) - (_CUBIC + 3)) * d * d + 1
        return weight, (d * (3 * (_CUBIC + 2)) - 2 * (_CUBIC + 3)) * d * sign

    def far(d: Instruction, sign: int) -> tuple[Instruction, Instruction]:
        return (((d - 5) * d + 8) * d - 4) * _CUBIC, ((d * 3 - 10) * d + 8) * (_CUBIC * sign)

    return [far(t + 1, 1), near(t, 1), near(-t + 1, -1), far(-t + 2, -1)]
