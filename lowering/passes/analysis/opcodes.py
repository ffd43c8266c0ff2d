"""What the analyses and the rules need to know about each opcode."""

import math
from collections.abc import Sequence

from lowering.hlo import build
from lowering.hlo.graph import Instruction
from lowering.hlo.module import Module
from lowering.passes.analysis.custom_calls import IDENTITIES

# Each element of the result is an element of a data operand.
MOVES = frozenset(
    {
        "bitcast",
        "broadcast",
        "concatenate",
        "copy",
        "custom-call",  # unless `is_kernel`
        "dynamic-reshape",
        "dynamic-slice",
        "dynamic-update-slice",
        "gather",
        "pad",
        "reshape",
        "reverse",
        "select",
        "set-dimension-size",
        "slice",
        "transpose",
    }
)
# Moves between devices, of one array or of each in a tuple.
EXCHANGES = frozenset({"all-gather", "all-to-all", "collective-broadcast", "collective-permute"})
# These combine elements with a called computation: on one device, and across devices.
FOLDS = frozenset({"reduce", "reduce-window", "scatter"})
SHARED_FOLDS = frozenset({"all-reduce", "reduce-scatter"})
COLLECTIVES = EXCHANGES | SHARED_FOLDS
# From one device to another.
TRANSFERS = frozenset({"recv", "recv-done", "send", "send-done"})
CALLS = frozenset({"call", "conditional", "while"})
PRODUCTS = frozenset({"convolution", "dot"})
BITWISE = frozenset({"and", "not", "or", "xor"})
# Opcodes of our own. Two arrays of 32 bits go into one of 64, the low word first, and come out.
PACK, LOW_WORD, HIGH_WORD = "pack-words", "low-word", "high-word"
GUARD = "guard"  # see checks/guards.py
PRIVATE = frozenset({GUARD, PACK, LOW_WORD, HIGH_WORD})
# The result's low word depends only on the data operands' low words.
_MODULAR = MOVES | PRODUCTS | BITWISE | {"add", "multiply", "negate", "shift-left", "subtract"}
_CARRIERS = (MOVES | EXCHANGES | TRANSFERS | CALLS | FOLDS).union(
    ("bitcast-convert", "get-dimension-size", "get-tuple-element", "opt-barrier", "parameter"),
    ("sort", "tuple"),
)

# An all-reduce over every device does not say how many there are.
_MOST_DEVICES = 2**15


def index_operands(x: Instruction) -> Sequence[int]:
    """Operands whose huge values all act alike, so that clamping them to 32 bits is exact."""
    count = len(x.operands)
    if x.opcode in ("gather", "dynamic-slice") or x.opcode.startswith("shift-"):
        return range(1, count)
    if x.opcode == "dynamic-update-slice":
        return range(2, count)
    return [count // 2] if x.opcode == "scatter" else ()


def data_operands(x: Instruction) -> list[int]:
    if x.opcode == "select":
        return [1, 2]
    if x.opcode in ("dynamic-reshape", "set-dimension-size"):
        return [0]
    indices = index_operands(x)
    return [position for position in range(len(x.operands)) if position not in indices]


def fold_opcode(x: Instruction) -> str | None:
    """The plain operation that a fold combines with, if it has one."""
    is_fold = x.opcode in FOLDS or x.opcode in SHARED_FOLDS
    return build.combiner_opcode(x.called[0]) if is_fold else None


def has_exchanges(module: Module) -> bool:
    """Whether it has a collective or a transfer, for which other devices wait."""
    exchanging = COLLECTIVES | TRANSFERS
    return any(x.opcode in exchanging for x in module.instructions())


def is_kernel(x: Instruction) -> bool:
    return x.opcode == "custom-call" and x.attributes.custom_call_target not in IDENTITIES


def only_carries(x: Instruction) -> bool:
    """Whether it moves its data, or hands it to a computation, and so need not know its type."""
    return x.opcode in _CARRIERS and not is_kernel(x)


def is_modular(x: Instruction) -> bool:
    if x.opcode in ("convert", "bitcast-convert"):
        source = x.operands[0]
        return x.dtype.is_integer and source.dtype.is_integer and source.dims == x.dims
    if x.opcode in FOLDS:
        return fold_opcode(x) in ("add", "and", "assign", "multiply", "or", "xor")
    return x.opcode in (PACK, LOW_WORD) or (x.opcode in _MODULAR and not is_kernel(x))


def term_count(x: Instruction) -> int:
    """The most elements, or products, that go into one element of a fold or a product."""
    fields, first = x.attributes, x.operands[0]
    match x.opcode:
        case "reduce":
            return math.prod(first.dims[axis] for axis in fields.dimensions)
        case "reduce-window" | "select-and-scatter":
            return math.prod(dimension.size for dimension in fields.window.dimensions)
        case "scatter":
            window = fields.scatter_dimension_numbers.update_window_dims
            updates = x.operands[-1].dims
            return math.prod(size for axis, size in enumerate(updates) if axis not in window)
        case "dot":
            contracted = fields.dot_dimension_numbers.lhs_contracting_dimensions
            return math.prod(first.dims[axis] for axis in contracted)
        case "convolution":
            return x.operands[1].shape.size
    return max(group_sizes(x), default=_MOST_DEVICES)


def group_sizes(x: Instruction) -> set[int]:
    return set(map(len, device_groups(x)))


def device_groups(x: Instruction) -> list[list[int]]:
    """Of a collective. Newer versions of XLA list them in another field."""
    groups = x.attributes.replica_groups or x.attributes.collective_device_list.replica_groups
    return [list(group.replica_ids) for group in groups]


def fold_lanes(x: Instruction) -> list[tuple[int, int]]:
    """For each array that a fold gives, the positions of the two operands that go into it."""
    count = len(x.operands) // 2
    second = count + (x.opcode == "scatter")
    return [(lane, second + lane) for lane in range(count)]


def is_running(x: Instruction) -> bool:
    """Whether the window takes all that came before, along one dimension."""
    shape = zip(x.attributes.window.dimensions, x.operands[0].dims, strict=True)
    spans = [(side, size) for side, size in shape if side.size > 1]
    if len(spans) != 1 or x.dims != x.operands[0].dims:
        return False
    ((side, size),) = spans
    return bool((side.size, side.padding_low, side.window_dilation) == (size, size - 1, 1))
