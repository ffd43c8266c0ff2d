"""Times xla-ext, with downcast and its checks on, beside its peers.

Each peer has a process of its own. Unless a workload is too large to hold for all at once, they
take turns at it several times, so that a change in the machine's speed falls on all alike.
"""

import argparse
import contextlib
import functools
import itertools
import json
import os
import platform
import random
import re
import statistics
import sys
from pathlib import Path
from typing import Any

import numpy as np
from tqdm import tqdm

from _xla_ext_worker import Died, WorkerProcess
from bench import overheads, timing
from bench.rows_alone import ROWS_ALONE
from bench.table_steps import TableStep
from bench.workload import Workload
from bench.workloads import workloads

_SECONDS_FOR_A_CALL = 600
_ROUNDS = {"op": 20, "model": 9}  # more than 5 where the peers are close

_Results = dict[str, dict[str, Any]]


def compare(workload: Workload, peers: dict[str, WorkerProcess], rounds: int) -> _Results:
    expected = peers["torch"].run(timing.expected, workload)
    names = [name for name in workload.peers if name in peers]
    groups = [[name] for name in names] if workload.is_large else [names]
    results: _Results = {}
    for group in groups:
        results |= _take_turns(workload, {name: peers[name] for name in group}, rounds, expected)
    return results


def _take_turns(
    workload: Workload, peers: dict[str, WorkerProcess], rounds: int, expected: Any
) -> _Results:
    results: _Results = {}
    times: dict[str, list[timing.Sample]] = {}
    for name, peer in peers.items():
        try:
            found = peer.run(timing.prepare, name, workload)
        except (Died, RuntimeError) as error:
            results[name] = {"error": str(error).strip().splitlines()[-1][:200]}
            continue
        is_right = None if name == ROWS_ALONE else workload.agrees(found, expected)
        results[name], times[name] = {"right": is_right, "peak_mib": 0}, []
    order = random.Random(0)  # so that no peer always inherits the same one's caches
    for _ in range(rounds):
        for name in order.sample(list(times), len(times)):
            more, peak = peers[name].run(timing.measure, name, workload.seconds_in_a_turn)
            times[name] += more
            results[name]["peak_mib"] = max(results[name]["peak_mib"], round(peak))
    for name, samples in times.items():
        low, median, high = statistics.quantiles([x.whole for x in samples], n=4)
        results[name] |= {"median_ms": median, "quartiles_ms": [low, high]}
        if name in timing.ON_XLA:
            results[name]["tracing_ms"] = statistics.median(x.tracing for x in samples)
    for peer in peers.values():
        peer.run(timing.release)
    return results


def _cell(result: dict[str, Any] | None) -> str:
    if result is None or "error" in result:
        return "fails" if result else ""
    low, high = result["quartiles_ms"]
    spread = (high - low) / 2 / result["median_ms"]
    median = float(f"{result['median_ms']:.3g}")
    return f"{median:g} ±{spread:.0%}" + " wrong" * (result["right"] is False)


def markdown(rows: list[dict[str, Any]]) -> str:
    """One group's table, with the peers that ran."""
    peers = [peer for peer in timing.PEERS if any(peer in row["results"] for row in rows)]
    head = [rows[0]["group"], *peers, "stock / xla-ext", "tracing", "MiB"]
    lines = [head, ["---"] * len(head)]
    for row in rows:
        ours, stock = row["results"]["xla-ext"], row["results"].get("stock", {})
        has_both = "median_ms" in ours and "median_ms" in stock
        ratio = f"{stock['median_ms'] / ours['median_ms']:.3g}" if has_both else ""
        tracing, memory = (
            ", ".join(format(x[key], spec) if key in x else "-" for x in (ours, stock))
            for key, spec in (("tracing_ms", ".2f"), ("peak_mib", "d"))
        )
        cells = [_cell(row["results"].get(peer)) for peer in peers]
        lines.append([row["name"], *cells, ratio, tracing, memory])
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def plot(steps: list[tuple[int, _Results]], path: Path) -> None:
    """SGD step time against the table's number of rows."""
    from matplotlib.figure import Figure

    figure = Figure(figsize=(6.4, 3.6), layout="constrained")
    axes = figure.subplots()
    for peer in ("stock", "jax", "torch", "torch sparse", "fbgemm", "xla-ext"):
        medians = [results.get(peer, {}).get("median_ms", np.nan) for _, results in steps]
        width = 3 if peer == "xla-ext" else 1.2
        axes.loglog([rows for rows, _ in steps], medians, "o-", label=peer, linewidth=width)
    axes.set(xlabel="rows in the table (128 wide)", ylabel="milliseconds")
    axes.set_title("SGD step on an embedding, usual order, 16,384 ids, on a CPU")
    axes.legend()
    figure.savefig(path, dpi=110)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="a few small workloads")
    parser.add_argument("--match", default="", help="only titles with this regular expression")
    parser.add_argument("--peers", nargs="+", default=timing.PEERS, choices=timing.PEERS)
    parser.add_argument("--out", type=Path, default=Path("build/bench"), help="for JSON and plot")
    options = parser.parse_args()
    options.out.mkdir(parents=True, exist_ok=True)

    chosen = [w for w in workloads(options.quick) if re.search(options.match, f"{w.group}: {w}")]
    rows: list[dict[str, Any]] = []
    plotted, once = {}, {}
    with contextlib.ExitStack() as stack:
        peers = {
            name: stack.enter_context(
                WorkerProcess(functools.partial(timing.enter, name), _SECONDS_FOR_A_CALL)
            )
            for name in {"xla-ext", "torch", *options.peers}
        }
        for workload in (progress := tqdm(chosen, disable=None)):
            progress.set_description(f"{workload.group}: {workload}")
            rounds = 3 if options.quick else _ROUNDS.get(workload.group, 5)
            results = compare(workload, peers, rounds)
            rows.append({"group": workload.group, "name": str(workload), "results": results})
            progress.write(markdown(rows[-1:]).splitlines()[-1], sys.stderr)
            if isinstance(workload, TableStep) and workload == TableStep(workload.rows, 128):
                plotted[workload.rows] = results
        if re.search(options.match, "overheads"):
            once = peers["xla-ext"].run(overheads.pass_costs, 1 if options.quick else 12)
            once["import, seconds"] = overheads.import_seconds(1 if options.quick else 5)

    machine = f"{platform.machine()}, {os.cpu_count()} cores"
    report = {"format": 1, "machine": machine, "workloads": rows, "overheads": once}
    (options.out / "speed.json").write_text(json.dumps(report, indent=1))
    if plotted:
        plot(sorted(plotted.items()), options.out / "sgd_step.png")
    for _, group in itertools.groupby(rows, lambda row: row["group"]):
        print(markdown([*group]), end="\n\n")
    print(*(f"{name}: {value:.3g}" for name, value in once.items()), sep="\n")
    print(f"The files are in {options.out}")
    return int(not all(row["results"]["xla-ext"].get("right") for row in rows))


if __name__ == "__main__":
    sys.exit(main())
