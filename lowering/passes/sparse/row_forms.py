"""A table-sized array that comes from a lookup's gradient, as its touched rows and the rest.

Each op is applied to the touched rows just as it was written, so they round as the dense form does.
It is also applied to a *probe*: one untouched row, as it would be if every stored table held zeros.
The probe shows at run time whether the untouched rows are what they were expected to be.
"""

import dataclasses
from collections.abc import Sequence

from lowering.hlo import build, indexing
from lowering.hlo.graph import Instruction, full, pointwise, skip_through, splat
from lowering.hlo.shapes import Shape
from lowering.passes.analysis.row_updates import RowUpdates, joined, rows_at
from lowering.passes.sparse import repeats

BOUNDS = frozenset({"clamp", "maximum", "minimum", "select"})
ZERO_FOR_ZERO = frozenset(
    {"abs", "ceil", "convert", "copy", "exponential-minus-one", "floor", "log-plus-one", "negate"}
    | {"round-nearest-afz", "round-nearest-even", "sign", "sqrt", "tanh"}
)
_ELEMENTWISE = (BOUNDS | ZERO_FOR_ZERO).union(
    ("add", "and", "compare", "divide", "exponential", "is-finite", "log", "logistic", "multiply"),
    ("not", "or", "power", "rsqrt", "subtract"),
)


@dataclasses.dataclass(frozen=True, eq=False)
class RowForm:
    ids: Instruction  # s32[n], with each touched row once and otherwise -1
    rows: Instruction  # [n, ...]
    probe: Instruction  # [1, ...]
    # An array that is right in the untouched rows, and what it is computed from. None if they all
    # equal the probe.
    rest: Instruction | None = None
    inputs: tuple[Instruction, ...] = ()

    # What the untouched rows are expected to be, provided that each of the premises is all zeros.
    is_zero: bool = False
    kept: Instruction | None = None
    premises: tuple[Instruction, ...] = ()
    is_bounded: bool = False  # so that a finite setting can break a premise

    sources: tuple[Instruction, ...] = ()  # the dense gradients that it stands for
    parts: tuple[RowUpdates, ...] = ()  # what is summed, if it is no more than such a gradient

    def rest_of(self, row_count: int) -> tuple[Instruction, tuple[Instruction, ...]]:
        if self.rest is not None:
            return self.rest, self.inputs
        return repeated(self.probe, row_count), (skip_through(self.probe, "broadcast"),)


def repeated(row: Instruction, count: int) -> Instruction:
    dims = (count, *row.dims[1:])
    if row.opcode == "broadcast" and not row.operands[0].dims:
        return splat(row.operands[0], dims)
    return build.expand(build.reshape(row, row.dims[1:]), dims)


def of_gradient(
    parts: Sequence[RowUpdates], row_count: int, sources: tuple[Instruction, ...]
) -> RowForm:
    ids, rows = repeats.without_duplicates(joined(parts), row_count)
    probe = full((1, *rows.dims[1:]), 0, rows.dtype)
    return RowForm(ids, rows, probe, is_zero=True, sources=sources, parts=tuple(parts))


def keeps_rows_apart(x: Instruction) -> bool:
    """Whether each row of `x` comes from that row of its operands."""
    if x.shape.is_tuple or not x.dims or x.shape.dynamic or not x.operands:
        return False
    match x.opcode:
        case "reshape":
            return x.operands[0].dims[:1] == x.dims[:1]
        case "broadcast":
            return x.attributes.dimensions[:1] == [0] and x.operands[0].dims[0] == x.dims[0]
        case "reduce":
            return 0 not in x.attributes.dimensions
    return x.opcode in _ELEMENTWISE


def with_row_count(x: Instruction, count: int, operands: Sequence[Instruction]) -> Instruction:
    """`x`, which keeps rows apart or spreads something over them, on other operands."""
    shape = Shape(x.dtype, (count, *x.dims[1:]))
    if x.opcode in _ELEMENTWISE and all(y.dims == shape.dims for y in operands):
        return pointwise(x.opcode, shape, tuple(operands), x.attributes).annotated(x.metadata, None)
    return x.replace(shape=shape, operands=operands).annotated(x.metadata, None)


def applied(x: Instruction, operands: Sequence[RowForm | Instruction]) -> RowForm:
    """`x` on forms with the same ids, and scalars. Nothing is expected of the result."""
    forms = [y for y in operands if isinstance(y, RowForm)]
    ids, row_count = forms[0].ids, x.dims[0]

    def on(count: int, pick: Sequence[Instruction]) -> Instruction:
        picked = iter(pick)
        given = [next(picked) if isinstance(y, RowForm) else y for y in operands]
        return with_row_count(x, count, given)

    result = RowForm(
        ids,
        on(ids.dims[0], [form.rows for form in forms]),
        on(1, [form.probe for form in forms]),
        premises=tuple(dict.fromkeys(y for form in forms for y in form.premises)),
        is_bounded=x.opcode in BOUNDS or any(form.is_bounded for form in forms),
        sources=tuple(dict.fromkeys(y for form in forms for y in form.sources)),
    )
    if all(form.rest is None for form in forms):
        return result
    rests, inputs = zip(*(form.rest_of(row_count) for form in forms), strict=True)
    flat = tuple(dict.fromkeys(y for each in inputs for y in each))
    return dataclasses.replace(result, rest=on(row_count, rests), inputs=flat)


def of_table(table: Instruction, ids: Instruction) -> RowForm:
    """An array that is stored, or will be."""
    probe = full((1, *table.dims[1:]), 0, table.dtype)
    return RowForm(ids, rows_at(table, ids), probe, table, (table,), kept=table)


def of_spread(x: Instruction, ids: Instruction) -> RowForm:
    """A broadcast that makes all rows alike."""
    rows, probe = (with_row_count(x, count, x.operands) for count in (ids.dims[0], 1))
    return RowForm(ids, rows, probe)


class Union:
    """The rows that either of two forms has, whose other rows must equal their probes."""

    def __init__(self, first: Instruction, second: Instruction, row_count: int) -> None:
        self._first, count = first, first.dims[0]
        places = repeats.first_places(build.concatenate([first, second]), row_count)
        places = build.slice_along(places, 0, count, places.dims[0])
        self._places = build.select(second >= 0, places, -1)
        self.ids = build.concatenate([first, build.select(places < count, -1, second)])

    def widened(self, form: RowForm) -> RowForm:
        count = self.ids.dims[0]
        if form.ids is self._first:
            rows = build.concatenate([form.rows, repeated(form.probe, count - form.ids.dims[0])])
        else:
            start = repeated(form.probe, count)
            rows = indexing.scatter(start, [0], [self._places], form.rows, "assign")
        return dataclasses.replace(form, ids=self.ids, rows=rows, parts=())


def looked_up(form: RowForm, wanted: Instruction, row_count: int) -> Instruction:
    """The rows at `wanted`, of a form whose other rows equal its probe."""
    count = form.ids.dims[0]
    places = repeats.first_places(build.concatenate([form.ids, wanted]), row_count)
    places = build.slice_along(places, 0, count, places.dims[0])
    others = repeated(form.probe, wanted.dims[0])
    return build.select_rows(places < count, rows_at(form.rows, places), others)


def reduced(x: Instruction, form: RowForm, opcode: str) -> Instruction:
    """The reduction `x`, across the rows of a form whose other rows equal its probe."""
    is_touched, (dense, start) = form.ids >= 0, x.operands
    rows = build.select_rows(is_touched, form.rows, build.identity(opcode, x.dtype))
    other = build.reduce(form.probe, opcode, x.attributes.dimensions)
    if opcode == "add":
        touched = build.reduce(build.convert(is_touched, form.ids.dtype), "add")
        other = other * build.convert(touched.like(dense.dims[0]) - touched, x.dtype)
    return x.replace(operands=[rows, start]).elementwise(opcode, other)
