"""What the passes did, as plain data."""

from collections import Counter
from typing import Any

from lowering.passes.context import Event

FORMAT_VERSION = 1


def as_report(events: Counter[Event], programs: int) -> dict[str, Any]:
    rows = [
        {
            "line": event.origin.line,
            "op": event.origin.op,
            "opcode": event.opcode,
            "action": event.action.value,
            "detail": event.detail,
            "count": count,
        }
        for event, count in events.items()
    ]
    return {"format": FORMAT_VERSION, "programs": programs, "events": rows}
