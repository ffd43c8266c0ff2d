"""The user's lines at which checked ops were called.

They are kept beside the graph. Inside it they would make each line's program another to compile.
"""

import collections
import itertools
import math
import sys
from collections.abc import Iterable
from types import FrameType
from typing import NamedTuple

from lowering.hlo import origins

_MOST_KINDS = 4096


class Kind(NamedTuple):
    """All that a program tells of the call that a check comes from."""

    mark: str
    dims: tuple[int, ...]

    def tests_alike(self, other: "Kind") -> bool:
        """As an op and its backward do. A mark ends with the range that it asks for."""
        ranges = {kind.mark.rpartition(", so ")[2] for kind in (self, other)}
        return len(ranges) == 1 and math.prod(self.dims) == math.prod(other.dims)


class _Call(NamedTuple):
    moment: int
    step: int


_clock = itertools.count(1)
_latest: collections.OrderedDict[Kind, dict[str, _Call]] = collections.OrderedDict()
_step = 1
_last_call = _last_replay = 0


def now() -> int:
    return next(_clock)


def enter_step(step: int) -> None:
    """With a thread for each device, it is the furthest that counts."""
    global _step
    _step = max(_step, step)


def note(kinds: Iterable[Kind]) -> None:
    """The backward pass runs on a thread of autograd's, and so has no line."""
    global _last_call
    line, call = current_line(sys._getframe(1)), _Call(now(), _step)
    if line:
        _last_call = call.moment
    for kind in kinds:
        lines = _latest.pop(kind, {})
        _latest[kind], lines[line] = lines, call
    while len(_latest) > _MOST_KINDS:
        _latest.popitem(last=False)


def note_replay() -> None:
    """A compiled function runs its ops again without calling them."""
    global _last_replay
    _last_replay = now()


def is_known(kind: Kind) -> bool:
    return kind in _latest


def lines_of(kinds: Iterable[Kind], step: int) -> list[str]:
    """Those that may have been called in that step, the latest first."""
    found = (item for kind in kinds for item in _latest.get(kind, {}).copy().items())
    calls = sorted(((call, line) for line, call in found if line), reverse=True)
    lines = [line for call, line in calls if call.step >= step] or [line for _, line in calls]
    return list(dict.fromkeys(lines))


def is_backward(kind: Kind, step: int) -> bool:
    """Whether only autograd can have called such an op in that step."""
    calls = _latest.get(kind, {}).copy()
    return "" in calls and not any(line and call.step >= step for line, call in calls.items())


def forward_kinds(kind: Kind) -> list[Kind]:
    return [other for other in [*_latest] if kind.tests_alike(other)]


def last_moment(kind: Kind | None) -> int:
    """When the user last called an op of this kind, or with None any checked op."""
    calls = [] if kind is None else _latest.get(kind, {}).copy().values()
    return max(_last_replay, max((call.moment for call in calls), default=_last_call))


def current_line(frame: FrameType | None) -> str:
    """As `origins.user_line` chooses it, but looking at no more frames than it must."""
    in_library = None
    while frame:
        owner = origins.owner_of(frame.f_code.co_filename)
        if owner is origins.Owner.USER:
            break
        if owner is origins.Owner.LIBRARY:
            in_library = in_library or frame
        frame = frame.f_back
    found = frame or in_library
    return f"{found.f_code.co_filename}:{found.f_lineno}" if found else ""
