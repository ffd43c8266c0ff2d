"""unique and unique_consecutive."""

from torch import Tensor

from lowering.ops import unique
from xla_ext._frontends.torch.kernels.emit import emit
from xla_ext._frontends.torch.kernels.op import Op
from xla_ext._frontends.torch.kernels.sizes import cropped, index_type, read_size
from xla_ext._runtime.op_names import OpName


def _unique(
    x: Tensor, dim: int | None, is_consecutive: bool, has_inverse: bool, has_counts: bool
) -> tuple[Tensor, Tensor, Tensor]:
    """What is not asked for is not computed, and is empty."""
    size, values, inverse, counts = emit(unique.padded_unique, x, dim, is_consecutive, index_type())
    count = read_size(size, values, *[inverse] * has_inverse, *[counts] * has_counts)
    return (
        cropped(values, count, dim % values.dim() if dim else 0),
        inverse if has_inverse else inverse.new_empty(0),
        cropped(counts, count) if has_counts else counts.new_empty(0),
    )


UNIQUE = Op(
    OpName.UNIQUE,
    "`unique` and `unique_consecutive`, with `dim`, inverse and counts",
    {
        "_unique": lambda x, _sorted, inverse: _unique(x, None, False, inverse, False)[:2],
        "_unique2": lambda x, _sorted, *wanted: _unique(x, None, False, *wanted),
        "unique_dim": lambda x, dim, _sorted, *wanted: _unique(x, dim, False, *wanted),
        "unique_consecutive": lambda x, inverse, counts, dim: _unique(
            x, dim, True, inverse, counts
        ),
        "unique_dim_consecutive": lambda x, dim, *wanted: _unique(x, dim, True, *wanted),
    },
)
