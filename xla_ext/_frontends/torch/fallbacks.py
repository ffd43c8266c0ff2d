"""The ops that torch_xla has sent to the CPU, as events for a report."""

import collections
import os
import re
import threading
from pathlib import Path

from torch_xla.debug import metrics

from lowering.hlo.origins import Origin, user_line
from lowering.passes.context import Action, Event

_lock = threading.Lock()
_forgotten: collections.Counter[str] = collections.Counter()


def events(clear: bool) -> collections.Counter[Event]:
    with _lock:
        calls = _calls() - _forgotten
        if clear:
            _forgotten.update(calls)
    return _placed(calls)


def _calls() -> collections.Counter[str]:
    # Reading a value, as .item() does, is counted among them but computes nothing.
    names = set(metrics.executed_fallback_ops()) - {"aten::_local_scalar_dense"}
    return collections.Counter({name: metrics.counter_value(name) or 0 for name in names})


def _placed(calls: collections.Counter[str]) -> collections.Counter[Event]:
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
