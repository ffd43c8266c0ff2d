"""Ops on class numbers: one_hot, and nll_loss in its 1-d and 2-d forms."""

from lowering.hlo import build
from lowering.hlo.dtypes import S32, DType
from lowering.hlo.graph import Instruction, full
from lowering.ops import checked_indexing
from lowering.ops.arguments import require, require_index, require_same_dtype
from lowering.ops.checked_indexing import Positions

# PyTorch's numbers for a loss's `reduction`.
NONE, MEAN, SUM = range(3)


def one_hot(labels: Instruction, class_count: int, dtype: DType) -> Instruction:
    require_index("one_hot", labels)
    classes = checked_indexing.locate("one_hot", labels, class_count, "classes")
    return build.convert(_is_class(classes, (*labels.dims, class_count), labels.rank), dtype)


def _is_class(classes: Positions, dims: tuple[int, ...], axis: int) -> Instruction:
    others = [a for a in range(len(dims)) if a != axis]
    return build.broadcast(classes.or_else(-1), dims, others).eq(build.iota(dims, axis))


def nll_loss_forward(
    x: Instruction, target: Instruction, weight: Instruction | None, reduction: int, ignored: int
) -> tuple[Instruction, Instruction]:
    axis, classes, weights = _targets(x, target, weight, ignored)
    dims = classes.values.dims
    coordinates = [Positions(build.iota(dims, a)) for a in range(len(dims))]
    coordinates.insert(axis, classes)
    picked = checked_indexing.gather(x, range(x.rank), coordinates)
    losses = -build.convert(picked, weights.dtype) * weights
    if reduction == NONE:
        return build.convert(losses, x.dtype), full((), 0, x.dtype)
    total, total_weight = build.reduce(losses, "add"), build.reduce(weights, "add")
    loss = total / total_weight if reduction == MEAN else total
    return build.convert(loss, x.dtype), build.convert(total_weight, x.dtype)


def nll_loss_backward(
    grad: Instruction,
    x: Instruction,
    target: Instruction,
    weight: Instruction | None,
    reduction: int,
    ignored: int,
    _total_weight: Instruction,
) -> Instruction:
    axis, classes, weights = _targets(x, target, weight, ignored)
    grad = build.convert(grad, weights.dtype)
    if reduction == MEAN:
        # Summed again: the total that forward returned was rounded to the input's type.
        grad = build.reshape(grad, ()) / build.reduce(weights, "add")
    slopes = build.convert(-weights * build.reshape(grad, grad.dims[: weights.rank]), x.dtype)
    spread = build.broadcast(slopes, x.dims, [a for a in range(x.rank) if a != axis])
    return build.select(_is_class(classes, x.dims, axis), spread, 0)


def _targets(
    x: Instruction, target: Instruction, weight: Instruction | None, ignored: int
) -> tuple[int, Positions, Instruction]:
    """The class axis, and each sample's class and weight. An ignored sample weighs nothing."""
    op = "nll_loss"
    require(
        x.dtype.is_float and x.rank > 0, f"{op}: input must be 1-D or more, of floats: {x.shape}"
    )
    if target.dtype is DType.U8:
        target = build.convert(target, S32)
    require_index(op, target)
    axis = min(x.rank - 1, 1)
    class_count, samples = x.dims[axis], x.dims[:axis] + x.dims[axis + 1 :]
    require(
        target.dims == samples or (x.rank == 1 and target.dims == (1,)),
        f"{op}: size mismatch: an input of shape {list(x.dims)} needs a target of shape "
        f"{list(samples)}, but it has shape {list(target.dims)}",
    )
    target = build.reshape(target, samples)
    excused = target.eq(ignored) if target.dtype.min <= ignored <= target.dtype.max else None
    classes = checked_indexing.locate(op, target, class_count, "classes", excused=excused)
    work = checked_indexing.accumulator(x.dtype)
    if weight is None:
        return axis, classes, build.convert(classes.mask(), work)
    require_same_dtype(op, input=x, weight=weight)
    require(
        weight.dims == (class_count,),
        f"{op}: weight tensor should be defined either for all {class_count} classes or no "
        f"classes, but has shape {list(weight.dims)}",
    )
    return axis, classes, build.convert(checked_indexing.gather(weight, [0], [classes]), work)
