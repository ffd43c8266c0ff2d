"""histc of integers, which mixture-of-experts layers count their tokens with."""

from lowering.hlo import build
from lowering.hlo.dtypes import S32, S64, U32
from lowering.hlo.graph import Instruction, full
from lowering.ops import checked_indexing
from lowering.ops.arguments import require


def histc(x: Instruction, bins: int, low: int, high: int) -> Instruction:
    """Values outside `low` to `high` are not counted. If the two are equal, the data sets them."""
    require(bins > 0, f"histc: bins must be > 0, but is {bins}")
    require(low <= high, f"histc: max must be larger than min, but they are {high} and {low}")
    is_small = low < high and max(-low, high, (high - low) * bins) < S32.max
    work = S32 if is_small and x.dtype.bits <= 32 else S64
    values = build.flatten(checked_indexing.as_signed(x) if (x.dtype, work) == (U32, S32) else x)
    values = build.convert(values, work)
    least, greatest = full((), low, work), full((), high, work)
    if low == high:
        least, greatest = build.reduce(values, "minimum"), build.reduce(values, "maximum")
        margin = build.convert(least.eq(greatest), work)
        least, greatest = least - margin, greatest + margin
    bin_of = build.minimum((values - least) * bins / (greatest - least), bins - 1)
    places = checked_indexing.Positions(
        build.convert(bin_of, S32), (values >= least) & (values <= greatest)
    )
    return build.convert(checked_indexing.count(bins, places), x.dtype)
