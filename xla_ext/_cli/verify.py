"""`xla-ext verify`: compares each op with JAX, on the user's own device."""

import argparse
import importlib.util
import math
import os
import warnings
from importlib import metadata
from typing import Any

from tqdm import tqdm

import xla_ext
from lowering.passes.legalize.limits import exact_kernels
from lowering.profiles import Limit
from xla_ext._cli import terminal
from xla_ext._runtime.configuration import configure
from xla_ext._runtime.reports import FORMAT_VERSION
from xla_ext._runtime.settings import require_known, settings

_FROM_TORCH_2_9 = {"complex_ops"}


def main(options: argparse.Namespace) -> int:
    if importlib.util.find_spec("jax") is None:
        raise terminal.InputError("the references need JAX; install xla-ext with its 'jax' extra")
    os.environ["JAX_PLATFORMS"] = "cpu"  # the device is torch_xla's
    terminal.activate()
    from xla_ext._verify.cases import CASES

    status = xla_ext.status()
    for name in options.ops:
        require_known(name, status["ops"], f"there is no op {name!r}")
    is_older = metadata.version("torch").startswith("2.8.")
    every_op = status["ops"].keys() - (_FROM_TORCH_2_9 if is_older else set())
    cases = [case for case in CASES if case.op in (options.ops or every_op)]
    configuration = configure(settings(), status["device"])
    is_exact = configuration.rules[exact_kernels.RULE.name]
    limits = [
        x for x in configuration.profile.limits if configuration.rules[x.name] and not is_exact
    ]
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        results = [
            row for case in tqdm(cases, unit="case", leave=False) for row in _check(case, limits)
        ]

    passed = all(row["passed"] for row in results)
    if options.json:
        report = {"format": FORMAT_VERSION, "status": status, "passed": passed, "results": results}
        terminal.print_json(report)
    else:
        _print_summary(results, status)
    return int(not passed)


def _check(case: Any, limits: list[Limit]) -> list[dict[str, Any]]:
    import torch

    from xla_ext._verify import compare

    # Each embedding case runs both kernels, and a profile may have either one round.
    is_rounded = case.op in ("embedding", "embedding_dense_backward") and any(
        limit.op.startswith("embedding") and limit.operand != "ids" for limit in limits
    )
    expected = compare.run_in_jax(case)
    allowed = compare.tolerance(torch.bfloat16 if is_rounded else torch.float32)
    rows = []
    for dtype in compare.index_dtypes_for(case):
        try:
            error, note = (
                compare.worst_error(compare.run_in_torch(case, "xla", dtype), expected),
                "",
            )
        except Exception as failure:
            error, note = math.inf, f"{type(failure).__name__}: {failure}".splitlines()[0]
        rows.append(
            {
                "op": case.op,
                "form": case.form,
                "indices": str(dtype).removeprefix("torch."),
                "error": error if math.isfinite(error) else None,
                "tolerance": allowed,
                "passed": error <= allowed,
                "note": note or ("" if math.isfinite(error) else "another shape, type or integer"),
            }
        )
    return rows


def _print_summary(results: list[dict[str, Any]], status: dict[str, Any]) -> None:
    downcast = "on" if status["downcast"] else "off"
    print(f"device {status['device']}, profile {status['backend']}, downcast {downcast}\n")
    table: list[tuple[object, ...]] = [("op", "runs", "worst error", "tolerance", "")]
    for op in dict.fromkeys(row["op"] for row in results):
        rows = [row for row in results if row["op"] == op]
        worst = max(math.inf if row["error"] is None else row["error"] for row in rows)
        result = terminal.pass_or_fail(all(row["passed"] for row in rows))
        table.append((op, len(rows), f"{worst:.1e}", f"{rows[0]['tolerance']:.0e}", result))
    terminal.print_table(table)
    failed = [row for row in results if not row["passed"]]
    for row in failed:
        reason = row["note"] or f"error {row['error']:.1e}"
        print(f"{row['op']} {row['form']}, {row['indices']} indices: {reason}")
    print(f"\n{len(results) - len(failed)} of {len(results)} runs agree with JAX")
