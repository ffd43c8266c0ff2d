"""Shapes of arrays and tuples, and their wire form."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

from lowering.errors import LoweringError
from lowering.hlo.dtypes import TUPLE, DType
from lowering.hlo.schema import LayoutProto, ShapeProto

_CACHED_SHAPES = 8192


class Shape(NamedTuple):
    """An array's type and sizes, or a tuple's elements."""

    dtype: DType
    dims: tuple[int, ...] = ()
    elements: tuple[Shape, ...] = ()
    layout: bytes | None = None  # None is row-major
    dynamic: tuple[bool, ...] = ()  # empty unless some size is only a bound

    def __str__(self) -> str:
        if self.is_tuple:
            return f"({', '.join(map(str, self.elements))})"
        return f"{self.dtype}[{','.join(map(str, self.dims))}]"

    @property
    def is_tuple(self) -> bool:
        return self.dtype is TUPLE

    @property
    def size(self) -> int:
        return math.prod(self.dims)

    @property
    def is_row_major(self) -> bool:
        return self.layout is None or self.layout.startswith(_row_major(len(self.dims)))

    def with_dtype(self, dtype: DType) -> Shape:
        return Shape(dtype, self.dims, (), self.layout, self.dynamic)

    def leaves(self) -> Iterator[Shape]:
        if self.is_tuple:
            for element in self.elements:
                yield from element.leaves()
        else:
            yield self

    def map_leaves(self, change: Callable[[Shape], Shape]) -> Shape:
        if self.is_tuple:
            return tuple_shape(element.map_leaves(change) for element in self.elements)
        return change(self)

    def holds(self, dtypes: frozenset[DType]) -> bool:
        """Whether any array in this shape has one of `dtypes`."""
        if self.dtype is TUPLE:
            return any(element.holds(dtypes) for element in self.elements)
        return self.dtype in dtypes


def tuple_shape(elements: Iterable[Shape]) -> Shape:
    return Shape(TUPLE, elements=tuple(elements))


@functools.cache
def _row_major(rank: int) -> bytes:
    return bytes(LayoutProto(minor_to_major=reversed(range(rank))).SerializeToString())


@functools.lru_cache(_CACHED_SHAPES)
def decode_shape(data: bytes) -> Shape:
    proto = ShapeProto.FromString(data)
    try:
        dtype = DType(proto.element_type)
    except ValueError:
        raise LoweringError(
            f"element type {proto.element_type} is unknown; the program is damaged, or comes "
            "from a newer XLA than this release of xla-ext reads"
        ) from None
    if dtype is TUPLE:
        return tuple_shape(map(decode_shape, proto.tuple_shapes))
    dynamic = tuple(proto.is_dynamic_dimension)
    layout = proto.layout if proto.HasField("layout") else None
    return Shape(dtype, tuple(proto.dimensions), (), layout, dynamic if any(dynamic) else ())


@functools.lru_cache(_CACHED_SHAPES)
def encode_shape(shape: Shape) -> bytes:
    proto = ShapeProto(
        element_type=int(shape.dtype),
        dimensions=shape.dims,
        tuple_shapes=map(encode_shape, shape.elements),
        is_dynamic_dimension=shape.dynamic or [False] * len(shape.dims),
    )
    if shape.dtype.bits:
        proto.layout = _row_major(len(shape.dims)) if shape.layout is None else shape.layout
    return bytes(proto.SerializeToString())
