"""What the passes did, and what fell back to the CPU, as plain data."""

import collections
import os
import re
import threading
from pathlib import Path
from typing import Any

from lowering.hlo.origins import Origin, user_line
from lowering.passes.context import Action, Event

FORMAT_VERSION = 1

_lock = threading.Lock()
_events: collections.Counter[Event] = collections.Counter()
_programs = 0
_forgotten_fallbacks: collections.Counter[str] = collections.Counter()


def record_program(events: collections.Counter[Event]) -> None:
    global _programs
    with _lock:
        _programs += 1
        _events.update(events)


def report(clear: bool = False) -> dict[str, Any]:
    global _programs
    with _lock:
        calls = _fallback_calls() - _forgotten_fallbacks
        result = as_report(_events + _fallback_events(calls), _programs)
        if clear:
            _events.clear()
            _programs = 0
            _forgotten_fallbacks.update(calls)
    return result


def as_report(events: collections.Counter[Event], programs: int) -> dict[str, Any]:
    def place(event: Event) -> tuple[Any, ...]:
        file, _, number = event.origin.line.rpartition(":")
        return not file, file, int(number or 0), event.origin.op, *event

    rows = [
        {
            "line": event.origin.line,
            "op": event.origin.op,
            "opcode": event.opcode,
            "action": event.action.value,
            "detail": event.detail,
            "count": events[event],
        }
        for event in sorted(events, key=place)
    ]
    return {"format": FORMAT_VERSION, "programs": programs, "events": rows}


def track_fallback_lines(path: Path) -> None:
    """Has torch_xla write its stacks to `path` at each fallback; its counters have no lines."""
    os.environ["XLA_FNTRACKER_FILE"] = str(path)


def _fallback_calls() -> collections.Counter[str]:
    from torch_xla.debug import metrics

    # Reading a value, as .item() does, is counted among them but computes nothing.
    names = set(metrics.executed_fallback_ops()) - {"aten::_local_scalar_dense"}
    return collections.Counter({name: metrics.counter_value(name) or 0 for name in names})


def _fallback_events(calls: collections.Counter[str]) -> collections.Counter[Event]:
    path = Path(os.environ.get("XLA_FNTRACKER_FILE", ""))
    stacks = path.read_text(errors="replace").split("[TAG ")[1:] if path.is_file() else []
    unplaced, origins = calls.copy(), collections.Counter[Origin]()
    for stack in stacks:
        python, _, native = stack.partition("C++ Frames")
        called = re.findall(r"at::_ops::(\w+)::", native)
        # An overload's name follows its op's, after an underscore.
        matches = [
            op for c in called for op in +unplaced if f"aten::{c}".startswith(op.partition(".")[0])
        ]
        if matches:
            unplaced[matches[0]] -= 1
            origins[Origin(matches[0], user_line(re.findall(r"\((.+:\d+)\)", python)))] += 1
    origins.update({Origin(op): count for op, count in (+unplaced).items()})
    return collections.Counter({Event(Action.FELL_BACK, "", o, ""): n for o, n in origins.items()})
