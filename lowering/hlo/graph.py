"""Instructions and computations: an immutable graph in which only what is reachable exists."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import NoReturn, TypeAlias, TypeVar

from lowering.hlo import folding, literals
from lowering.hlo.dtypes import F32, PRED, DType
from lowering.hlo.schema import InstructionProto, Message, edited
from lowering.hlo.shapes import Shape

Operand: TypeAlias = "Instruction | int | float"

_NO_ATTRIBUTES = InstructionProto()


class Instruction:
    """One HLO instruction. Operators build elementwise instructions; `==` stays identity.

    `attributes` is an instruction proto with whatever the opcode needs besides; it is shared
    between instructions and never changed.
    """

    __slots__ = ("attributes", "called", "metadata", "opcode", "operands", "shape", "sharding")

    def __init__(
        self,
        opcode: str,
        shape: Shape,
        operands: tuple[Instruction, ...] = (),
        attributes: Message = _NO_ATTRIBUTES,
        called: tuple[Computation, ...] = (),
        metadata: bytes = b"",
        sharding: bytes | None = None,
    ) -> None:
        self.opcode = opcode
        self.shape = shape
        self.operands = operands
        self.attributes = attributes
        self.called = called
        self.metadata = metadata
        self.sharding = sharding

    def __repr__(self) -> str:
        return f"{self.shape} {self.opcode}({', '.join(str(x.shape) for x in self.operands)})"

    def __bool__(self) -> NoReturn:
        raise TypeError(
            f"{self!r} has no value until the program runs; use build.select, or test for None"
        )

    @property
    def dtype(self) -> DType:
        return self.shape.dtype

    @property
    def dims(self) -> tuple[int, ...]:
        return self.shape.dims

    @property
    def rank(self) -> int:
        return len(self.shape.dims)

    def replace(
        self,
        *,
        shape: Shape | None = None,
        operands: Iterable[Instruction] | None = None,
        called: Iterable[Computation] | None = None,
        **attributes: object,
    ) -> Instruction:
        return Instruction(
            self.opcode,
            shape or self.shape,
            self.operands if operands is None else tuple(operands),
            edited(self.attributes, **attributes) if attributes else self.attributes,
            self.called if called is None else tuple(called),
            self.metadata,
            self.sharding,
        )

    def annotated(self, metadata: bytes, sharding: bytes | None) -> Instruction:
        return Instruction(
            self.opcode, self.shape, self.operands, self.attributes, self.called, metadata, sharding
        )

    def like(self, value: Operand) -> Instruction:
        """`value` with this instruction's sizes: a number takes its type, a scalar is spread."""
        if not isinstance(value, Instruction):
            return full(self.dims, value, self.dtype)
        return value if value.dims == self.dims else splat(value, self.dims)

    def elementwise(self, opcode: str, *others: Operand) -> Instruction:
        return pointwise(opcode, self.shape, (self, *map(self.like, others)))

    def compare(self, direction: str, other: Operand) -> Instruction:
        operands = (self, self.like(other))
        return pointwise("compare", self.shape.with_dtype(PRED), operands, _comparing(direction))

    def eq(self, other: Operand) -> Instruction:
        return self.compare("EQ", other)

    def ne(self, other: Operand) -> Instruction:
        return self.compare("NE", other)

    def __lt__(self, other: Operand) -> Instruction:
        return self.compare("LT", other)

    def __le__(self, other: Operand) -> Instruction:
        return self.compare("LE", other)

    def __gt__(self, other: Operand) -> Instruction:
        return self.compare("GT", other)

    def __ge__(self, other: Operand) -> Instruction:
        return self.compare("GE", other)

    def __add__(self, other: Operand) -> Instruction:
        return self.elementwise("add", other)

    def __sub__(self, other: Operand) -> Instruction:
        return self.elementwise("subtract", other)

    def __mul__(self, other: Operand) -> Instruction:
        return self.elementwise("multiply", other)

    def __truediv__(self, other: Operand) -> Instruction:
        """HLO's divide: integers round toward zero."""
        return self.elementwise("divide", other)

    def __mod__(self, other: Operand) -> Instruction:
        """HLO's remainder: the sign is the dividend's."""
        return self.elementwise("remainder", other)

    def __and__(self, other: Operand) -> Instruction:
        return self.elementwise("and", other)

    def __or__(self, other: Operand) -> Instruction:
        return self.elementwise("or", other)

    def __xor__(self, other: Operand) -> Instruction:
        return self.elementwise("xor", other)

    def __lshift__(self, other: Operand) -> Instruction:
        return self.elementwise("shift-left", other)

    def __rshift__(self, other: Operand) -> Instruction:
        kind = "arithmetic" if self.dtype.is_signed else "logical"
        return self.elementwise(f"shift-right-{kind}", other)

    def __neg__(self) -> Instruction:
        return self.elementwise("negate")

    def __invert__(self) -> Instruction:
        return self.elementwise("not")


@dataclass(frozen=True, eq=False)
class Computation:
    """A function of `parameters`. `effects` run although `root` does not use them."""

    name: str
    parameters: tuple[Instruction, ...]
    root: Instruction
    effects: tuple[Instruction, ...] = ()

    @functools.cached_property
    def instructions(self) -> list[Instruction]:
        """Every live instruction, after its operands."""
        return post_order((*self.parameters, *self.effects, self.root), lambda x: x.operands)

    @functools.cached_property
    def callees(self) -> list[Computation]:
        return [callee for x in self.instructions if x.called for callee in x.called]

    def with_callees(self) -> list[Computation]:
        """This computation and all that it reaches, each after those that it calls."""
        return post_order([self], lambda computation: computation.callees)


Node = TypeVar("Node")


def post_order(roots: Sequence[Node], children: Callable[[Node], Iterable[Node]]) -> list[Node]:
    """Iterative, because graphs are deeper than Python's stack."""
    order: list[Node] = []
    seen: set[Node] = set()
    path: list[Node] = []
    unvisited = [iter(roots)]
    while unvisited:
        for node in unvisited[-1]:
            if node not in seen:
                seen.add(node)
                path.append(node)
                unvisited.append(iter(children(node)))
                break
        else:
            unvisited.pop()
            if path:
                order.append(path.pop())
    return order


def pointwise(
    opcode: str,
    shape: Shape,
    operands: tuple[Instruction, ...],
    attributes: Message = _NO_ATTRIBUTES,
) -> Instruction:
    """Work on spread scalars is done once, on the scalars. XLA would hoist it one step a run."""
    if not shape.dims:
        result = Instruction(opcode, shape, operands, attributes)
        return result if (known := folded(result)) is None else known
    for x in operands:
        if x.opcode != "broadcast" or x.operands[0].dims or x.sharding is not None:
            return Instruction(opcode, shape, operands, attributes)
    scalars = tuple(x.operands[0] for x in operands)
    result = pointwise(opcode, Shape(shape.dtype), scalars, attributes)
    return Instruction("broadcast", shape, (result,))


def folded(x: Instruction) -> Instruction | None:
    """The constant that `x` equals, if it is a scalar made from integer constants.

    Backends know a reduction by its constant start, so arithmetic on that must leave a constant.
    """
    if x.dims or x.opcode not in folding.OPCODES or any(y.opcode != "constant" for y in x.operands):
        return None
    if any(y.dims or y.dtype not in folding.DTYPES for y in (x, *x.operands)):
        return None
    values = [int(literals.decode_literal(y.attributes.literal)[1][0]) for y in x.operands]
    operation = x.attributes.comparison_direction or x.opcode
    return full((), folding.result(operation, values, x.dtype), x.dtype)


def constant(shape: Shape, values: literals.Values | Sequence[float]) -> Instruction:
    attributes = InstructionProto(literal=literals.encode_literal(shape, values))
    return Instruction("constant", shape, (), attributes)


def full(dims: tuple[int, ...], value: float, dtype: DType) -> Instruction:
    """An array of one value. Cached, so that a computation holds each constant once."""
    return _full(dims, value, dtype, repr(value))


@functools.lru_cache(1024)
def _full(dims: tuple[int, ...], value: float, dtype: DType, _spelling: str) -> Instruction:
    """The spelling keeps apart numbers that compare equal, such as 0.0 and -0.0."""
    if dims:
        return splat(full((), value, dtype), dims)
    if dtype not in literals.SUPPORTED:
        return Instruction("convert", Shape(dtype), (full((), value, F32),))
    return constant(Shape(dtype), [value, 0] if dtype.is_complex else [value])


def uniform_value(x: Instruction) -> float | None:
    """The inverse of `full`: the one real value that `x` is known to hold."""
    while x.opcode in ("broadcast", "reshape") or (x.opcode == "convert" and x.dtype is F32):
        x = x.operands[0]
    if x.opcode != "constant" or x.shape.size != 1 or x.dtype not in literals.SUPPORTED:
        return None
    _, values = literals.decode_literal(x.attributes.literal)
    return None if x.dtype.is_complex else float(values[0])


def skip_through(x: Instruction, *opcodes: str) -> Instruction:
    """What `x` is made from by a chain of `opcodes`."""
    while x.opcode in opcodes:
        x = x.operands[0]
    return x


def splat(scalar: Instruction, dims: tuple[int, ...]) -> Instruction:
    if scalar.dims:
        raise ValueError(f"cannot spread {scalar.shape} over {list(dims)}: it is not a scalar")
    return Instruction("broadcast", Shape(scalar.dtype, dims), (scalar,)) if dims else scalar


@functools.cache
def _comparing(direction: str) -> Message:
    return InstructionProto(comparison_direction=direction)
