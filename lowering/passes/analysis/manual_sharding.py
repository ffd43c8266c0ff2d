"""Finds the regions in which a program works on each device's own shard."""

from collections.abc import Mapping

from lowering.hlo import shardings
from lowering.hlo.graph import Instruction
from lowering.hlo.shardy.signatures import ENTER, LEAVE


def depth_of(x: Instruction, earlier: Mapping[Instruction, int]) -> int:
    """In how many regions `x` is. `earlier` has those of its operands that are in any."""
    target = x.attributes.custom_call_target
    depth = max((earlier.get(y, 0) for y in x.operands), default=0)
    return max(depth + (target == ENTER) - (target == LEAVE), x.sharding == shardings.MANUAL)
