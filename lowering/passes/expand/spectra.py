"""Hermitian eigenvalues and singular values, by Jacobi's rotations.

A *round* rotates each row of the upper half with its like in the lower half. The rows then move on
as the players of a tournament do. In one *sweep* every two meet, and all return to their places.
"""

import math
from collections.abc import Callable

from lowering.hlo import build, indexing
from lowering.hlo.dtypes import PRED, S32
from lowering.hlo.graph import Instruction, full
from lowering.passes.expand import factorisations, matrices
from lowering.passes.expand.matrices import adjoint, by_real, conjugate, folded, real, transposed


def _halves(x: Instruction) -> tuple[Instruction, Instruction]:
    half = x.dims[1] // 2
    return build.slice_along(x, 1, 0, half), build.slice_along(x, 1, half, 2 * half)


def _rotation(
    upper: Instruction, lower: Instruction, between: Instruction, is_due: Instruction
) -> Callable[[Instruction], Instruction]:
    """What to do to the rows of [[upper, between], [between*, lower]], and then a move."""
    gap, square = (lower - upper) * 0.5, matrices.square_of(between)
    reach = matrices.size_of(gap) + (gap * gap + square).elementwise("sqrt")
    reach = build.select(gap < 0, -reach, reach)
    tangent = build.select(is_due, by_real("divide", between, reach), 0)
    cosine = (matrices.square_of(tangent) + 1).elementwise("rsqrt")
    sine = by_real("multiply", tangent, cosine)
    cosines, sines = (build.concatenate(two, 1) for two in ([cosine] * 2, [-sine, conjugate(sine)]))

    def rotated(x: Instruction) -> Instruction:
        others = build.concatenate(_halves(x)[::-1], 1)
        return _moved_on(by_real("multiply", x, cosines) + others * build.expand(sines, x.dims))

    return rotated


def _moved_on(x: Instruction) -> Instruction:
    half = x.dims[1] // 2
    spans = (0, 1), (half, half + 1), (1, half - 1), (half + 1, 2 * half), (half - 1, half)
    parts = [build.slice_along(x, 1, *span) for span in spans if span[0] < span[1]]
    return build.concatenate(parts, 1) if half > 1 else x


def _swept(
    a: Instruction, play: Callable[[Instruction], tuple[Instruction, Instruction]]
) -> tuple[Instruction, Instruction]:
    """`a` and the rotations' product, once a sweep has none to make; or NaN if that never comes.

    `play` takes the two side by side, and gives them after a round, and where a rotation was due.
    """
    batch, count, width = a.dims
    even = count + count % 2
    vectors = matrices.identity(full((batch, even, count), 0, a.dtype))
    both = build.concatenate([build.pad_end(a, [0, even - count, 0]), vectors], 2)

    def round_(_: Instruction, both: Instruction, is_busy: Instruction) -> list[Instruction]:
        both, is_due = play(both)
        return [both, is_busy | folded(is_due, "or", 1)]

    def sweep(n: Instruction, both: Instruction, is_busy: Instruction) -> list[Instruction]:
        return [n + 1, *build.repeat(even - 1, [both, is_busy.like(False)], round_)]

    most = 8 * count.bit_length() if count > 2 else 4
    start = [full((), 0, S32), both, full((batch, 1, 1), True, PRED)]
    _, both, is_busy = build.while_loop(
        start, lambda n, _, is_busy: (n < most) & build.any_true(is_busy), sweep, most
    )
    both = build.select(build.expand(is_busy, both.dims), math.nan, both)
    both = build.slice_along(both, 1, 0, count)
    return build.slice_along(both, 2, 0, width), build.slice_along(both, 2, width, width + count)


def _in_order(keys: Instruction, *arrays: Instruction) -> list[Instruction]:
    """Each one's rows, by a column of keys that are to rise. A NaN spoils all."""
    keys = build.reshape(keys, keys.dims[:2])
    order = build.sort([keys], build.iota(keys.dims, 1))[1]
    return [indexing.gather(x, [0, 1], [build.iota(keys.dims, 0), order]) for x in arrays]


def eigh(x: Instruction, digits: int) -> Instruction:
    """XLA's custom call, which gives the vectors and then the values."""
    if not x.operands[0].shape.size:
        return build.make_tuple(full(leaf.dims, 0, leaf.dtype) for leaf in x.shape.leaves())
    given, is_lower = matrices.as_batch(x.operands[0]), x.attributes.backend_config[:1] == b"1"
    given = _hermitian(given if is_lower else adjoint(given))
    scale, count = matrices.scale_of(given, 1, 2), given.dims[1]
    even = count + count % 2

    def play(both: Instruction) -> tuple[Instruction, Instruction]:
        a = build.slice_along(both, 2, 0, even)
        between = matrices.diagonal(a, even // 2, even // 2)
        is_due = matrices.square_of(between) > 4.0 ** -(digits + 2)
        rotated = _rotation(*_halves(real(matrices.diagonal(a))), between, is_due)
        both = rotated(both)
        a = _hermitian(rotated(adjoint(build.slice_along(both, 2, 0, even))))
        # What rounding has left between two rows that met would call for rotations without end.
        places = build.expand(_moved_on(matrices.rows_of(matrices.diagonal(a))), a.dims)
        a = build.select((places - transposed(places)).elementwise("abs").eq(even // 2), 0, a)
        return build.concatenate([a, build.slice_along(both, 2, even, both.dims[2])], 2), is_due

    a, vectors = _swept(build.pad_end(by_real("divide", given, scale), [0, 0, even - count]), play)
    values = by_real("multiply", real(matrices.diagonal(a)), _finite_or_nan(given, scale))
    values, vectors = _in_order(values, values, vectors)
    return matrices.shaped_like(x, [adjoint(vectors), values])


def _hermitian(x: Instruction) -> Instruction:
    """From its lower triangle."""
    return build.select(matrices.rows_of(x) > matrices.columns_of(x), x, adjoint(x))


def _finite_or_nan(x: Instruction, scale: Instruction) -> Instruction:
    is_finite = folded(matrices.size_of(real(x)) < math.inf, "and", 1, 2)
    return build.select(is_finite, scale, math.nan)


def svd(x: Instruction, digits: int) -> Instruction:
    """The columns are rotated until they are orthogonal, and QR then makes a basis of them."""
    given, wanted = matrices.as_batch(x.operands[0]), list(x.shape.leaves())
    if not given.shape.size:
        empty = (matrices.as_batch(full(leaf.dims, 0, leaf.dtype)) for leaf in wanted[1:])
        return matrices.shaped_like(
            x, [full(wanted[0].dims, 0, wanted[0].dtype), *map(matrices.identity, empty)]
        )
    is_wide, scale = given.dims[1] < given.dims[2], matrices.scale_of(given, 1, 2)
    a = by_real("divide", given if is_wide else adjoint(given), scale)
    count, length = a.dims[1:]

    def play(both: Instruction) -> tuple[Instruction, Instruction]:
        top, bottom = _halves(build.slice_along(both, 2, 0, length))
        left, right = (build.concatenate([top, bottom, y], 1) for y in (top, bottom))
        sums, half = folded(left * conjugate(right), "add", 2), top.dims[1]
        upper, lower = _halves(real(build.slice_along(sums, 1, 0, 2 * half)))
        between = build.slice_along(sums, 1, 2 * half, 3 * half)
        noise = (upper * lower).elementwise("sqrt") * (2.0 ** (2 - digits) * length**0.5)
        is_due = (matrices.size_of(between) > noise) & (
            build.minimum(upper, lower) > 4.0**-digits / 16
        )
        return _rotation(upper, lower, between, is_due)(both), is_due

    a, vectors = _swept(a, play)
    norms = folded(matrices.square_of(a), "add", 2).elementwise("sqrt")
    values, a, vectors = _in_order(-norms, by_real("multiply", norms, scale), a, vectors)
    if len(wanted) == 1:
        return matrices.shaped_like(x, [values])
    packed, taus = factorisations.reflectors(adjoint(a))
    basis = factorisations.basis(
        packed, taus, wanted[2].dims[-2] if is_wide else wanted[1].dims[-1]
    )
    is_flipped = build.expand(real(matrices.diagonal(packed, count=count)) < 0, vectors.dims)
    vectors = build.select(is_flipped, -vectors, vectors)
    sides = (adjoint(vectors), adjoint(basis)) if is_wide else (basis, vectors)
    return matrices.shaped_like(x, [values, *sides])
