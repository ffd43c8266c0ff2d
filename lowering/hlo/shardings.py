"""Serialized `OpSharding`s. A tuple's sharding lists one for each of its arrays."""

from lowering.hlo.schema import ShardingProto
from lowering.hlo.shapes import Shape

REPLICATED = b""
MANUAL = bytes(ShardingProto(type=4).SerializeToString())
_TUPLE = 2


def leaf_shardings(sharding: bytes, shape: Shape) -> list[bytes]:
    proto = ShardingProto.FromString(sharding)
    if proto.type == _TUPLE:
        return list(proto.tuple_shardings)
    return [sharding for _ in shape.leaves()]


def extended(sharding: bytes, shape: Shape, count: int) -> bytes:
    """The sharding of a tuple of what `shape` holds and `count` more, replicated, arrays."""
    leaves = leaf_shardings(sharding, shape)[: len(list(shape.leaves()))]
    return tuple_sharding(leaves + [REPLICATED] * count)


def tuple_sharding(leaves: list[bytes]) -> bytes:
    return bytes(ShardingProto(type=_TUPLE, tuple_shardings=leaves).SerializeToString())
