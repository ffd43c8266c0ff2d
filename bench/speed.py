"""Times xla-ext, with downcast and its checks on, beside its peers.

Each peer has a process of its own. Unless a workload is too large to hold for all at once, they
take turns at it several times, so that a change in the machine's speed falls on all alike.
"""

import argparse
import contextlib
import functools
import json
import math
import os
import platform
import random
import statistics
import sys
from pathlib import Path
from typing import Any

from tqdm import tqdm

from bench import overheads, timing
from bench.contenders import CONTENDERS
from bench.worker_process import Died, WorkerProcess
from bench.workloads import workloads

_SECONDS_FOR_A_CALL = 600
# More than 5 where the peers are close.
_ROUNDS = {"op": 20, "backward": 9, "model": 9}
# Against PyTorch's result; enough for bf16, and for another dropout mask.
_CHECKSUM_TOLERANCE = 0.02


def compare(
    workload: Any, peers: dict[str, WorkerProcess], rounds: int
) -> dict[str, dict[str, Any]]:
    names = [name for name in peers if timing.applies(name, workload)]
    # Every peer's copy of a large table, with its gradient, would not fit in memory together.
    groups = [[name] for name in names] if getattr(workload, "is_large", False) else [names]
    results: dict[str, dict[str, Any]] = {}
    for group in groups:
        results |= _take_turns(workload, {name: peers[name] for name in group}, rounds)
    wanted = results["torch"].get("checksum", math.nan)
    for result in results.values():
        checksum = result.get("checksum", math.nan)
        result["right"] = math.isclose(checksum, wanted, rel_tol=_CHECKSUM_TOLERANCE)
    return results


def _take_turns(
    workload: Any, peers: dict[str, WorkerProcess], rounds: int
) -> dict[str, dict[str, Any]]:
    results: dict[str, dict[str, Any]] = {}
    times: dict[str, list[timing.Sample]] = {}
    for name, peer in peers.items():
        try:
            results[name] = {"checksum": peer.run(timing.prepare, name, workload), "peak_mib": 0}
            times[name] = []
        except (Died, RuntimeError) as error:
            results[name] = {"error": str(error).strip().splitlines()[-1][:200]}
    order = random.Random(0)  # so that no peer always inherits the same one's caches
    for _ in range(rounds):
        for name in order.sample(list(times), len(times)):
            more, peak = peers[name].run(timing.measure, name, 0.06)
            times[name] += more
            results[name]["peak_mib"] = max(results[name]["peak_mib"], round(peak))
    for name, samples in times.items():
        low, median, high = statistics.quantiles([x.whole for x in samples], n=4)
        results[name] |= {"median_ms": median, "quartiles_ms": [low, high]}
        if name in CONTENDERS:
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
    return f"{median:g} ±{spread:.0%}" + ("" if result["right"] else " wrong")


def markdown(rows: list[dict[str, Any]]) -> str:
    head = [
        "work",
        *(f"{peer}, ms" for peer in timing.PEERS),
        "stock / xla-ext",
        "tracing, ms: xla-ext, stock",
        "MiB: xla-ext, stock",
    ]
    lines = [head, ["---"] * len(head)]
    for row in rows:
        ours, stock = row["results"]["xla-ext"], row["results"]["stock"]
        has_both = "median_ms" in ours and "median_ms" in stock
        ratio = f"{stock['median_ms'] / ours['median_ms']:.2f}" if has_both else ""
        cells = [_cell(row["results"].get(peer)) for peer in timing.PEERS]
        tracing, memory = (
            ", ".join(format(x[key], spec) if key in x else "-" for x in (ours, stock))
            for key, spec in (("tracing_ms", ".2f"), ("peak_mib", "d"))
        )
        lines.append([f"{row['group']}: {row['name']}", *cells, ratio, tracing, memory])
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def plot(rows: list[dict[str, Any]], path: Path) -> None:
    """SGD step time against table size, for the plain f32 recommender tables."""
    from matplotlib.figure import Figure

    steps = [
        r for r in rows if r["group"] == "step" and r["name"].endswith("x128 float32 int64 uniform")
    ]
    figure = Figure(figsize=(6.4, 3.6), layout="constrained")
    axes = figure.subplots()
    for peer in ("stock", "jax", "torch", "jax sparse", "torch sparse", "xla-ext"):
        sizes = [int(row["name"].partition("x")[0]) for row in steps]
        medians = [row["results"][peer].get("median_ms", math.nan) for row in steps]
        axes.loglog(sizes, medians, "o-", label=peer, linewidth=3 if peer == "xla-ext" else 1.2)
    axes.set(xlabel="rows in the table (128 wide)", ylabel="milliseconds")
    axes.set_title("SGD step on an embedding, 16,384 ids, on a CPU")
    axes.legend()
    figure.savefig(path, dpi=110)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="a few small workloads")
    parser.add_argument("--match", default="", help="only workloads whose title has this")
    parser.add_argument("--out", type=Path, default=Path("build/bench"), help="for JSON and plot")
    options = parser.parse_args()
    options.out.mkdir(parents=True, exist_ok=True)

    chosen = [w for w in workloads(options.quick) if options.match in f"{w.group}: {w}"]
    rows, once = [], {}
    with contextlib.ExitStack() as stack:
        peers = {
            name: stack.enter_context(
                WorkerProcess(functools.partial(timing.enter, name), _SECONDS_FOR_A_CALL)
            )
            for name in timing.PEERS
        }
        for workload in (progress := tqdm(chosen, disable=None)):
            progress.set_description(f"{workload.group}: {workload}")
            rounds = 3 if options.quick else _ROUNDS.get(workload.group, 5)
            results = compare(workload, peers, rounds)
            rows.append({"group": workload.group, "name": str(workload), "results": results})
            progress.write(markdown(rows).splitlines()[-1], sys.stderr)
        if options.match in "overheads":
            once = peers["xla-ext"].run(overheads.pass_costs, 1 if options.quick else 12)
            once["import, seconds"] = overheads.import_seconds(1 if options.quick else 5)

    machine = f"{platform.machine()}, {os.cpu_count()} cores"
    report = {"format": 1, "machine": machine, "workloads": rows, "overheads": once}
    (options.out / "speed.json").write_text(json.dumps(report, indent=1))
    plot(rows, options.out / "sgd_step.png")
    print(markdown(rows), *(f"{name}: {value:.3g}" for name, value in once.items()), sep="\n")
    print(f"Wrote speed.json and sgd_step.png to {options.out}")
    return int(not all(row["results"]["xla-ext"].get("right") for row in rows))


if __name__ == "__main__":
    sys.exit(main())
