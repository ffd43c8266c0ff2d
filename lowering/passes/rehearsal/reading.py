"""Small questions about an instruction, asked as a backend's own pattern would."""

from lowering.hlo import literals
from lowering.hlo.graph import Computation, Instruction

ARITHMETIC = ("add", "maximum", "minimum", "multiply")


def operation(body: Computation) -> str:
    """The one opcode of a two-parameter body; "assign" if it has none, and "" if it has more."""
    steps = [x for x in body.instructions if x.opcode != "parameter"]
    if len(body.parameters) != 2 or len(steps) > 1:
        return ""
    if not steps:
        return "assign" if body.root is body.parameters[1] else ""
    return steps[0].opcode if len({*steps[0].operands}) == 2 else ""


def source(x: Instruction) -> Instruction:
    """What `x` only spreads, reshapes or casts."""
    return source(x.operands[0]) if x.opcode in ("broadcast", "convert", "reshape") else x


def constant_of(x: Instruction) -> complex | None:
    if (origin := source(x)).opcode != "constant" or origin.shape.size != 1:
        return None
    return complex(*literals.decode_literal(origin.attributes.literal)[1])


def running_axis(x: Instruction) -> int | None:
    """The axis of a reduce-window that is a cumulative operation."""
    sizes = x.operands[0].dims
    windows = [
        (d.size, d.padding_low, d.padding_high, d.stride * d.window_dilation * d.base_dilation)
        for d in x.attributes.window.dimensions
    ]
    axes = [axis for axis, window in enumerate(windows) if window != (1, 0, 0, 1)]
    is_running = len(axes) == 1 and windows[axes[0]] == (sizes[axes[0]], sizes[axes[0]] - 1, 0, 1)
    return axes[0] if is_running else None


def is_embedding(x: Instruction) -> bool:
    """Whether a gather or a scatter comes from an embedding, which dtype limits speak of."""
    notes = x.attributes.frontend_attributes.entries
    return x.dtype.is_float and any(note.value.startswith("embedding") for note in notes)


def adds_matrix_rows(x: Instruction) -> bool:
    numbers = x.attributes.scatter_dimension_numbers
    return (
        x.opcode == "scatter"
        and len(x.dims) == 2
        and operation(x.called[0]) == "add"
        and [*numbers.scatter_dims_to_operand_dims, *numbers.inserted_window_dims] == [0, 0]
        and x.operands[2].dims[-1:] == x.dims[1:]
    )
