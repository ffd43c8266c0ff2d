"""Where in the user's program an instruction comes from (recorded under XLA_HLO_DEBUG=1)."""

import re
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from lowering.hlo.graph import Instruction
from lowering.hlo.module import Module
from lowering.hlo.schema import Message, MetadataProto

_FRAMEWORK = re.compile(r"(^|/)(torch|torch_xla|xla_ext|jax)/|^<(frozen|eval_with_key)")
_LIBRARY = re.compile(r"/(site|dist)-packages/|/lib/python3")


class Origin(NamedTuple):
    op: str = ""  # such as aten::mul
    line: str = ""  # such as train.py:42

    def __str__(self) -> str:
        return " at ".join(filter(None, self))


def origin_of(instruction: Instruction, module: Module) -> Origin:
    if not instruction.metadata:
        return Origin()
    metadata = MetadataProto.FromString(instruction.metadata)
    op = metadata.op_type.replace("__", "::", 1) or metadata.op_name
    return Origin(op, user_line(_frames(metadata, module.header.stack_frame_index)))


def user_line(frames: Iterable[str]) -> str:
    """The innermost line of the user's own files, or else of a library other than the framework."""
    outside = [frame for frame in frames if not _FRAMEWORK.search(frame)]
    own = [frame for frame in outside if not _LIBRARY.search(frame)]
    return next(iter(own + outside), "")


def _frames(metadata: Message, index: Message) -> Iterator[str]:
    """Innermost first. Ids count from 1, and a frame comes after its parent."""
    frame_id = metadata.stack_frame_id
    while 0 < frame_id <= len(index.stack_frames):
        frame = index.stack_frames[frame_id - 1]
        location = index.file_locations[frame.file_location_id - 1]
        yield f"{index.file_names[location.file_name_id - 1]}:{location.line}"
        frame_id = frame.parent_frame_id if frame.parent_frame_id < frame_id else 0
    if metadata.source_file:
        yield f"{metadata.source_file}:{metadata.source_line}"
