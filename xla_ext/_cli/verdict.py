"""The last lines of an audit: what needs action, and what to do about it."""

from collections.abc import Iterator
from typing import Any

from lowering.passes.context import Action
from lowering.passes.sparse import obstacles, sparse_update

_MOST_PLACES = 3
_NEEDS_ACTION = {
    Action.OVERFLOWED: (
        "A float64 constant is beyond float32's range, and became infinite",
        "Scale the values down, or compute them on the CPU.",
    ),
    Action.DEMOTED: (
        "float64 was computed in float32",
        "Compute it on the CPU if it needs more than 7 digits, and otherwise call .float() first.",
    ),
    Action.FELL_BACK: (
        "An op fell back to the CPU",
        "Each call costs a sync and two copies, so move it out of the step or use other ops.",
    ),
}


def lines(report: dict[str, Any]) -> Iterator[str]:
    rows = report["events"]
    if not report["programs"] and not rows:
        yield "Verdict: no program reached the XLA device, so nothing was audited."
        return
    found = {action: [x for x in rows if x["action"] == action] for action in _NEEDS_ACTION}
    count = sum(map(bool, found.values()))
    needs = {0: "nothing needs", 1: "1 thing needs"}.get(count, f"{count} things need")
    yield f"Verdict: {needs} action."
    for action, (what, advice) in _NEEDS_ACTION.items():
        if found[action]:
            yield f"- {what}, at {_places(found[action])}. {advice}"
    details = {row["detail"] for row in rows}
    for reason, advice in obstacles.ADVICE.items():
        if f"{sparse_update.RULE.name}: {reason}" in details:
            yield f"A whole embedding table is updated: {reason}. If it is large, {advice}."


def _places(rows: list[dict[str, Any]]) -> str:
    places = [*dict.fromkeys(row["line"] or row["op"] or "an unknown line" for row in rows)]
    more = f" and {len(places) - _MOST_PLACES} more" if len(places) > _MOST_PLACES else ""
    return ", ".join(places[:_MOST_PLACES]) + more
