"""Serialized `OpSharding`s. A tuple's sharding lists one for each of its arrays."""

from collections.abc import Sequence

from lowering.hlo.schema import ShardingProto, edited
from lowering.hlo.shapes import Shape

REPLICATED = b""
MANUAL = bytes(ShardingProto(type=4).SerializeToString())
_TUPLE = 2


def leaf_shardings(sharding: bytes, shape: Shape) -> list[bytes]:
    proto = ShardingProto.FromString(sharding)
    if proto.type == _TUPLE:
        return list(proto.tuple_shardings)
    return [sharding for _ in shape.leaves()]


def extended(sharding: bytes, shape: Shape, models: Sequence[int | None]) -> bytes:
    """For a tuple of what `shape` holds, and more arrays: each like one of those, or replicated."""
    leaves = leaf_shardings(sharding, shape)[: len(list(shape.leaves()))]
    return tuple_sharding(leaves + [REPLICATED if n is None else leaves[n] for n in models])


def without_notes(sharding: bytes) -> bytes:
    return bytes(edited(ShardingProto.FromString(sharding), metadata=None).SerializeToString())


def tuple_sharding(leaves: list[bytes]) -> bytes:
    return bytes(ShardingProto(type=_TUPLE, tuple_shardings=leaves).SerializeToString())
