"""Narrows the entry computation's integers, and fixes how 64-bit ones are stored.

An array is stored in 32 bits, so one that is not proven to fit gets a check. A scalar is split:
its high-word delta is an extra argument or output, since seeds and sentinels need all 64 bits. In
eager mode every intermediate value is stored, so arrays are split as well.
"""

import dataclasses
import itertools
from collections.abc import Callable, Iterator
from typing import TypeAlias

from lowering.hlo import build, shardings, signature
from lowering.hlo.dtypes import NARROWED, WIDE_INTEGERS
from lowering.hlo.graph import Computation, Instruction
from lowering.hlo.module import Extras, Module
from lowering.hlo.schema import edited
from lowering.hlo.shapes import Shape, tuple_shape
from lowering.passes.analysis import opcodes
from lowering.passes.analysis.custom_calls import require_any_width
from lowering.passes.analysis.intervals import Range
from lowering.passes.analysis.ranges import Bounds, unknown_bounds
from lowering.passes.checks.guards import guarded
from lowering.passes.context import Action, Context
from lowering.passes.narrow.integers.narrower import Narrower
from lowering.passes.narrow.integers.values import Value, low_word, narrowed
from lowering.passes.narrow.integers.words import Pair
from lowering.passes.rules import WITH_DOWNCAST, Rule

OVERFLOW_CHECK = Rule(
    "overflow_check", "raises for a stored int64 that does not fit 32 bits", WITH_DOWNCAST
)

# These hand on an operand's values, so an overflow is the doing of something before them.
_BLAMELESS = opcodes.MOVES | {"clamp", "get-tuple-element", "maximum", "minimum", "sort", "tuple"}
_SOURCES = {"parameter": "a Python scalar or 0-d tensor", "constant": "a constant"}

_IsSplit: TypeAlias = Callable[[Shape], bool]


def run(module: Module, context: Context) -> Module:
    require_any_width(module, WIDE_INTEGERS)
    entry, narrower = module.entry, Narrower(context)

    def is_split(leaf: Shape) -> bool:
        return leaf.dtype in WIDE_INTEGERS and (not leaf.dims or context.mode.is_eager)

    parameters, arguments = _arguments(entry, is_split)
    bounds = [_stored_bounds(parameter.shape, is_split) for parameter in entry.parameters]
    result, effects = narrower.body(entry, arguments, bounds)

    outputs = _Outputs(context, narrower.analysis.of(entry, bounds), is_split)
    root = outputs.stored(result, entry.root, entry.root.shape)
    if root.shape.is_tuple and entry.root.shape.holds(WIDE_INTEGERS):
        root = root.annotated(entry.root.metadata, entry.root.sharding)

    leaves = [leaf for parameter in entry.parameters for leaf in parameter.shape.leaves()]
    split_arguments = tuple(number for number, leaf in enumerate(leaves) if is_split(leaf))
    header = edited(module.header)
    if given := header.spmd_parameters_shardings:
        if signature.is_tupled(entry):
            given[0] = shardings.extended(given[0], entry.parameters[0].shape, len(split_arguments))
        else:
            given.extend([shardings.REPLICATED] * len(split_arguments))
    extras = Extras(split_arguments, tuple(outputs.high_word_deltas))
    result_module = Module(Computation(entry.name, parameters, root, effects), header, extras)
    return signature.with_more_outputs(result_module, list(outputs.high_word_deltas.values()))


def _stored_bounds(shape: Shape, is_split: _IsSplit) -> Bounds:
    if shape.is_tuple:
        return tuple(_stored_bounds(element, is_split) for element in shape.elements)
    if shape.dtype in WIDE_INTEGERS and not is_split(shape):
        return Range.of(NARROWED[shape.dtype])
    return unknown_bounds(shape)


def _arguments(
    entry: Computation, is_split: _IsSplit
) -> tuple[tuple[Instruction, ...], list[Value]]:
    """The new parameters, and what stands for each old one."""
    kept = [x.replace(shape=narrowed(x.shape)) for x in entry.parameters]
    leaves = (leaf for x in entry.parameters for leaf in x.shape.leaves())
    extra_shapes = [narrowed(leaf) for leaf in leaves if is_split(leaf)]
    if signature.is_tupled(entry) and extra_shapes:
        (old,) = kept
        shape = tuple_shape([*old.shape.elements, *extra_shapes])
        longer = old.replace(shape=shape, parameter_replication=None)
        if old.sharding is not None:
            sharding = shardings.extended(old.sharding, old.shape, len(extra_shapes))
            longer = longer.annotated(old.metadata, sharding)
        parameters = kept = [longer]
        high_word_deltas = build.elements(longer)[len(old.shape.elements) :]
    else:
        high_word_deltas = [build.parameter(len(kept) + n, s) for n, s in enumerate(extra_shapes)]
        if any(x.sharding is not None for x in kept):
            high_word_deltas = [x.annotated(b"", shardings.REPLICATED) for x in high_word_deltas]
        parameters = kept + high_word_deltas
    unused = iter(high_word_deltas)

    def loaded(stored: Instruction, shape: Shape) -> Value:
        if shape.is_tuple and shape.holds(WIDE_INTEGERS):
            return tuple(loaded(build.element(stored, i), s) for i, s in enumerate(shape.elements))
        if not is_split(shape):
            return stored
        short = Pair.extending(stored)
        return Pair(short.high + next(unused), short.low)

    return tuple(parameters), list(map(loaded, kept, (x.shape for x in entry.parameters)))


@dataclasses.dataclass
class _Outputs:
    context: Context
    bounds: dict[Instruction, Bounds]
    is_split: _IsSplit
    high_word_deltas: dict[int, Instruction] = dataclasses.field(default_factory=dict)
    _numbers: Iterator[int] = dataclasses.field(default_factory=itertools.count)

    def stored(self, value: Value, source: Instruction, shape: Shape) -> Instruction:
        """`value`, which has `shape` and is `source` or a part of it, as it leaves."""
        if isinstance(value, tuple):
            sources = source.operands if source.opcode == "tuple" else [source] * len(value)
            return build.make_tuple(map(self.stored, value, sources, shape.elements))
        numbers = [next(self._numbers) for _ in shape.leaves()]
        word: Instruction = low_word(value)
        if not isinstance(value, Pair):
            return word
        if self.is_split(shape):
            self.high_word_deltas[numbers[0]] = value.high_word_delta()
        # A split array is checked too, for the later program that takes only its low word.
        if shape.dims and self.context.is_on(OVERFLOW_CHECK):
            return guarded(word, value.overflows(), self._complaint(source, shape), numbers[0])
        return word

    def _complaint(self, source: Instruction, shape: Shape) -> str:
        culprit = self._culprit(source)
        self.context.record(Action.CHECKED, culprit, "overflow")
        fold = opcodes.fold_opcode(culprit)
        op = f"the op '{fold}' in a {culprit.opcode}" if fold else f"the op '{culprit.opcode}'"
        cause = _SOURCES.get(culprit.opcode, op)
        return (
            f"an {'int64' if shape.dtype.is_signed else 'unsigned int64'} tensor of shape "
            f"{list(shape.dims)} does not fit 32 bits; its value comes from {cause}. Bring it "
            "into range before it is read or kept across a sync (intermediate values may be of "
            f"any size), or compute it on the CPU. {self.context.where(culprit)}"
        )

    def _culprit(self, x: Instruction) -> Instruction:
        """The nearest instruction behind `x` that makes values which may not fit."""
        while x.opcode in _BLAMELESS:
            suspects = [y for y in x.operands if y.shape.is_tuple or self._may_overflow(y)]
            if not suspects:
                break
            x = suspects[0]
        return x

    def _may_overflow(self, x: Instruction) -> bool:
        return x.dtype in WIDE_INTEGERS and not self.bounds[x].fits(x.dtype)
