"""Checks of an op's arguments. They raise what PyTorch raises on the CPU."""

from collections.abc import Collection, Sequence

import numpy as np

from lowering.hlo import build
from lowering.hlo.dtypes import PRED, S32, S64, U32, DType
from lowering.hlo.graph import Instruction

INDEX_TYPES = (S32, U32, S64)
_FAMILIES = {"s": "int", "u": "uint", "f": "float", "b": "bfloat", "c": "complex"}


def torch_name(dtype: DType) -> str:
    return "bool" if dtype is PRED else f"{_FAMILIES[str(dtype)[0]]}{dtype.bits}"


def require(condition: bool, message: str, error: type[Exception] = RuntimeError) -> None:
    if not condition:
        raise error(message)


def require_index(op: str, index: Instruction, error: type[Exception] = RuntimeError) -> None:
    require(
        index.dtype in INDEX_TYPES,
        f"{op}: indices must be int32, uint32 or int64, but are {torch_name(index.dtype)}; "
        "convert them with .int()",
        error,
    )


def require_same_dtype(op: str, **tensors: Instruction) -> None:
    found = ", ".join(f"{name} is {torch_name(x.dtype)}" for name, x in tensors.items())
    require(
        len({x.dtype for x in tensors.values()}) == 1,
        f"{op}: the tensors must have one dtype, but {found}; convert one with .to()",
    )


def require_real(op: str, *tensors: Instruction) -> None:
    for x in tensors:
        require(not x.dtype.is_complex, f"{op} is not defined for {torch_name(x.dtype)} tensors")


def require_float(op: str, name: str, x: Instruction) -> None:
    require(
        x.dtype.is_float,
        f"{op}: {name} must be floating-point, but is {torch_name(x.dtype)}; convert it with "
        ".float()",
    )


def require_rank(op: str, name: str, x: Instruction, *ranks: int) -> None:
    wanted = " or ".join(f"{rank}-D" for rank in ranks)
    require(x.rank in ranks, f"{op}: {name} must be {wanted}, but has shape {list(x.dims)}")


def axis_of(op: str, dim: int, x: Instruction) -> int:
    """`dim` counted from the front. A 0-d tensor counts as having one dimension."""
    rank = max(x.rank, 1)
    require(
        -rank <= dim < rank,
        f"{op}: Dimension out of range (expected to be in range of [{-rank}, {rank - 1}], "
        f"but got {dim})",
        IndexError,
    )
    return dim % rank


def at_least_1d(x: Instruction) -> Instruction:
    return x if x.rank else build.reshape(x, [1])


def moved_last(x: Instruction, axis: int) -> Instruction:
    return build.transpose(x, [*(other for other in range(x.rank) if other != axis), axis])


def broadcast_dims(
    op: str, shapes: Sequence[tuple[int, ...]], error: type[Exception] = RuntimeError
) -> tuple[int, ...]:
    try:
        return np.broadcast_shapes(*shapes)
    except ValueError:
        listed = ", ".join(str(list(shape)) for shape in shapes)
        raise error(f"{op}: shape mismatch: {listed} could not be broadcast together") from None


def require_one_of(op: str, name: str, value: str, valid: Collection[str]) -> None:
    require(value in valid, f"{op}: {name} must be one of {', '.join(valid)}, but is {value!r}")
