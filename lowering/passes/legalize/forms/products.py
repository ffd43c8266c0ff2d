"""Matrix products and convolutions of integers, as elementwise products that are then summed."""

import functools
import itertools
import math
import operator

from lowering.errors import LoweringError
from lowering.hlo import build
from lowering.hlo.graph import Instruction, full
from lowering.passes.legalize.forms.registry import Facts, decomposes

# The products that exist at once, unless the result itself has more elements.
_MOST_PRODUCTS = 2**24


@decomposes("integer_matmul", "dot")
def _dot(x: Instruction, facts: Facts) -> Instruction | None:
    if not x.operands[0].dtype.is_integer:
        return None
    left, right = (build.convert(side, x.dtype) for side in build.sides_of_dot(x))
    return build.reshape(_summed_products(left, right), x.dims)


def _summed_products(left: Instruction, right: Instruction) -> Instruction:
    """[batch, m, k] and [batch, n, k] give [batch, m, n]."""
    dims, depth = (*left.dims[:2], right.dims[1]), left.dims[2]
    if not depth or 0 in dims:
        return full(dims, 0, left.dtype)
    step = max(_MOST_PRODUCTS // math.prod(dims), 1)
    sums = []
    for start in range(0, depth, step):
        a, b = (build.slice_along(y, 2, start, min(start + step, depth)) for y in (left, right))
        spread = (*dims, a.dims[2])
        products = build.broadcast(a, spread, [0, 1, 3]) * build.broadcast(b, spread, [0, 2, 3])
        sums.append(build.reduce(products, "add", [3]))
    return functools.reduce(operator.add, sums)


@decomposes("integer_convolution", "convolution")
def _convolution(x: Instruction, facts: Facts) -> Instruction | None:
    if not x.operands[0].dtype.is_integer:
        return None
    if x.attributes.batch_group_count > 1:
        raise LoweringError(
            f"{x!r} groups its batch, which this backend cannot do exactly on integers; "
            "convolve each group by itself"
        )
    if not all(y.shape.size for y in (x, *x.operands)):
        return full(x.dims, 0, x.dtype)
    n, groups = x.attributes.convolution_dimension_numbers, max(x.attributes.feature_group_count, 1)
    features = n.kernel_output_feature_dimension, n.kernel_input_feature_dimension
    kernel = build.transpose(x.operands[1], [*features, *n.kernel_spatial_dimensions])
    depth = kernel.shape.size // kernel.dims[0]
    filters = build.reshape(kernel, [groups, kernel.dims[0] // groups, depth])

    patches = _patches(x)
    places = patches.dims[1:-1]
    by_channel = build.reshape(
        patches, [groups, kernel.dims[1], math.prod(places), patches.dims[-1]]
    )
    by_place = build.reshape(
        build.transpose(by_channel, [0, 2, 1, 3]), [groups, math.prod(places), depth]
    )
    sums = _summed_products(*(build.convert(y, x.dtype) for y in (filters, by_place)))
    order = [n.output_feature_dimension, n.output_batch_dimension, *n.output_spatial_dimensions]
    return build.untranspose(build.reshape(sums, [kernel.dims[0], *places]), order)


def _patches(x: Instruction) -> Instruction:
    """What each element of the kernel meets, as [channel, batch, *places, kernel element]."""
    n, sides = x.attributes.convolution_dimension_numbers, x.attributes.window.dimensions
    order = [n.input_feature_dimension, n.input_batch_dimension, *n.input_spatial_dimensions]
    image = build.transpose(x.operands[0], order)
    amounts = [(side.padding_low, side.padding_high, side.base_dilation - 1) for side in sides]
    image = build.pad(image, full((), 0, image.dtype), [(0, 0, 0)] * 2 + amounts)
    sizes = [x.dims[axis] for axis in n.output_spatial_dimensions]
    lengths = [(size - 1) * side.stride + 1 for size, side in zip(sizes, sides, strict=True)]
    strides = [1, 1, *(side.stride for side in sides)]
    offsets = (
        range(0, side.size * side.window_dilation, side.window_dilation)[
            :: -1 if side.window_reversal else 1
        ]
        for side in sides
    )
    return build.stack(
        [
            build.crop(
                image, [0, 0, *at], [*image.dims[:2], *map(operator.add, at, lengths)], strides
            )
            for at in itertools.product(*offsets)
        ]
    )
