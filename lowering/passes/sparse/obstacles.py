"""Says why a dense gradient has to be built after all."""

from collections.abc import Collection, Mapping

from lowering.hlo.graph import Computation, Instruction, uniform_value
from lowering.passes.sparse.row_forms import RowForm

FEW_ROWS = "the table has no more rows than there are lookups"
_DECAY = "momentum or weight decay changes every row, as in Adam"
_KEPT = "the gradient is kept whole past the sync"
_EVERY_ROW = "the update changes every row"
ADVICE = {
    _DECAY: "train it with plain SGD or Adagrad, or with sparse=True and SparseAdam",
    _KEPT: "run backward(), step() and then zero_grad() before one sync",
}


def decays(x: Instruction) -> bool:
    """Whether `x` adds a fraction of a stored array. The step then costs a whole table anyway."""
    products = (
        [y.operands for y in x.operands if y.opcode == "multiply"] if x.opcode == "add" else []
    )
    return any(a.opcode == "parameter" and uniform_value(b) != 1 for a, b in products)


def find(
    original: Computation,
    rewritten: Computation,
    dense: Mapping[Instruction, Instruction],
    forms: Mapping[Instruction, RowForm],
    sources: Collection[Instruction],
) -> dict[Instruction, str]:
    """The reason for each of `sources` that is still built."""
    live = set(rewritten.instructions)
    reasons = {x: _EVERY_ROW for x in sources if dense.get(x, x) in live}
    # The last reader is visited first, so that the one nearest to the gradient prevails.
    for x in reversed(original.instructions):
        if x in forms or not (x is original.root or dense.get(x, x) in live):
            continue
        for y in x.operands:
            form = forms.get(y)
            if form and form.kept is None and dense.get(y, y) in live:
                for source in reasons.keys() & {*form.sources}:
                    reasons[source] = _reason(x, form, reasons[source])
    return reasons


def _reason(reader: Instruction, form: RowForm, so_far: str) -> str:
    if decays(reader) or so_far == _DECAY:
        return _DECAY
    if not form.is_zero:
        return so_far
    return _KEPT if reader.opcode == "tuple" else f"the gradient is read by {reader.opcode}"
