"""Expansions of instructions that call computations: control flow, sorts and general folds."""

from collections.abc import Sequence

from lowering.hlo import build
from lowering.hlo.graph import Computation, Instruction
from lowering.hlo.intervals import UNKNOWN, Range
from lowering.hlo.shapes import Shape
from lowering.passes.analysis import opcodes
from lowering.passes.analysis.custom_calls import composite_indices
from lowering.passes.analysis.ranges import Bounds
from lowering.passes.narrow.integers.values import Site, Slot, Value, narrowed, saturated


def call(site: Site) -> Value:
    """A composite stays one only if each of its arrays fits one word."""
    x, slots, result = site.instruction, _operand_slots(site), _result_slot(site)
    for position in composite_indices(x) or ():
        shape = slots[position].shape  # packing clamps it, and one out of range stays so
        slots[position] = Slot(shape, Range.of(narrowed(shape).dtype))
    if any(len(slot.word_shapes()) != len([*slot.shape.leaves()]) for slot in (*slots, result)):
        x = x.replace(is_composite=False, frontend_attributes=None)
    callee = _with_packed_parameters(site, x.called[0], slots, result)
    operands = map(Slot.pack, slots, site.operands)
    return result.unpack(_rebuilt(x, result.packed_shape(), list(operands), [callee]))


def conditional(site: Site) -> Value:
    x, (_, *slots), result = site.instruction, _operand_slots(site), _result_slot(site)
    branches = [
        _with_packed_parameters(site, branch, [slot], result)
        for branch, slot in zip(x.called, slots, strict=True)
    ]
    operands = [site.operands[0], *map(Slot.pack, slots, site.operands[1:])]
    return result.unpack(_rebuilt(x, result.packed_shape(), operands, branches))


def while_loop(site: Site) -> Value:
    x, state = site.instruction, _result_slot(site)
    body, condition = x.called
    entering = site.analysis.entering_body(x, site.bounds)
    called = [
        _with_packed_parameters(site, body, [state], state, [entering]),
        _with_packed_parameters(site, condition, [state], Slot(condition.root.shape, UNKNOWN)),
    ]
    return state.unpack(_rebuilt(x, state.packed_shape(), [state.pack(site.operands[0])], called))


def barrier(site: Site) -> Value:
    slot = _result_slot(site)
    packed = slot.pack(site.operands[0])
    return slot.unpack(_rebuilt(site.instruction, packed.shape, [packed], []))


def sort(site: Site) -> Value:
    """A comparator's parameters alternate: two for the first array, two for the next."""
    x, slots = site.instruction, _operand_slots(site)
    words = [
        word for slot, v in zip(slots, site.operands, strict=True) for word in slot.to_words(v)
    ]
    shapes = [Shape(word.dtype) for word in words for _ in range(2)]
    parameters = tuple(build.parameter(number, shape) for number, shape in enumerate(shapes))
    sides = iter(parameters[::2]), iter(parameters[1::2])
    arguments = [slot.from_words(side) for slot in slots for side in sides]
    bounds = [slot.bounds for slot in slots for _ in sides]
    root, effects = site.narrow_body(x.called[0], arguments, bounds)
    comparator = Computation(x.called[0].name, parameters, root, effects)
    return _run_on_words(site, words, comparator)


def fold(site: Site) -> Value:
    """A fold with any body: an array that may not fit becomes two of its arrays."""
    x, result = site.instruction, _result_slot(site)
    lane_bounds = list(site.bounds) if x.shape.is_tuple else [site.bounds]
    lanes = list(map(Slot, x.shape.leaves(), lane_bounds))
    firsts, seconds = [], []
    for lane, (first, second) in zip(lanes, opcodes.fold_lanes(x), strict=True):
        firsts += lane.to_words(site.operands[first])
        seconds += lane.to_words(site.operands[second])
    shapes = [Shape(word.dtype) for word in firsts + seconds]
    parameters = tuple(build.parameter(number, shape) for number, shape in enumerate(shapes))
    words = iter(parameters)
    arguments = [lane.from_words(words) for lane in lanes * 2]
    root, effects = site.narrow_body(x.called[0], arguments, lane_bounds * 2)
    body = Computation(x.called[0].name, parameters, result.pack(root), effects)
    indices = [saturated(site.operands[position]) for position in opcodes.index_operands(x)]
    return _run_on_words(site, firsts + indices + seconds, body)


def _run_on_words(site: Site, words: list[Instruction], body: Computation) -> Value:
    result = _result_slot(site)
    return result.unpack(_rebuilt(site.instruction, result.packed_shape(), words, [body]))


def _operand_slots(site: Site) -> list[Slot]:
    return list(map(Slot, (x.shape for x in site.instruction.operands), site.operand_bounds))


def _result_slot(site: Site) -> Slot:
    return Slot(site.instruction.shape, site.bounds)


def _with_packed_parameters(
    site: Site,
    body: Computation,
    slots: Sequence[Slot],
    result: Slot,
    bounds: Sequence[Bounds] | None = None,
) -> Computation:
    parameters = tuple(build.parameter(n, slot.packed_shape()) for n, slot in enumerate(slots))
    arguments = list(map(Slot.unpack, slots, parameters))
    root, effects = site.narrow_body(body, arguments, bounds or [slot.bounds for slot in slots])
    return Computation(body.name, parameters, result.pack(root), effects)


def _rebuilt(
    x: Instruction, shape: Shape, operands: list[Instruction], called: list[Computation]
) -> Instruction:
    """The old sharding counts other arrays, so the caller puts it on the unpacked results."""
    return x.replace(shape=shape, operands=operands, called=called).annotated(x.metadata, None)
