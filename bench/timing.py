"""Times a workload in one contender's process."""

import gc
import re
import time
import warnings
from pathlib import Path
from typing import Any, NamedTuple

from bench import contenders
from bench.workloads import Prepared

PEERS = ("xla-ext", "stock", "stock+flag", "jax", "jax sparse", "torch", "torch sparse")

_prepared: list[Prepared] = []


def applies(peer: str, workload: Any) -> bool:
    if peer == "jax sparse":
        return bool(workload.group == "step")
    return peer not in ("jax", "torch sparse") or hasattr(workload, "in_jax")


def enter(peer: str) -> None:
    warnings.simplefilter("ignore")
    contenders.enter(peer)


class Sample(NamedTuple):
    """Milliseconds."""

    whole: float
    tracing: float  # until the device is given the work


def _run_step(peer: str) -> Sample:
    start = time.perf_counter()
    kept = _prepared[0].step()
    traced = time.perf_counter()
    if peer in contenders.CONTENDERS:
        import torch_xla
        import torch_xla.core.xla_model as xm

        torch_xla.sync(wait=True)
        xm.wait_device_ops()
    del kept
    return Sample((time.perf_counter() - start) * 1000, (traced - start) * 1000)


def _memory_mib(field: str) -> float:
    match = re.search(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())
    return int(match[1]) / 1024 if match else float("nan")


def prepare(peer: str, workload: Any) -> float:
    """Sets the workload up, warms it, and gives the checksum of its first step."""
    release()
    device = "xla" if peer in contenders.CONTENDERS else "cpu"
    sparse = "sparse" in peer
    _prepared.append(
        workload.in_jax(sparse) if "jax" in peer else workload.in_torch(device, sparse)
    )
    _run_step(peer)
    checksum = _prepared[0].checksum()
    for _ in range(2):  # an optimizer's second step is another graph
        _run_step(peer)
    return checksum


def measure(peer: str, least_seconds: float) -> tuple[list[Sample], float]:
    """Some steps' times, and the most memory in MiB that one added."""
    Path("/proc/self/clear_refs").write_text("5")  # resets the peak
    before = _memory_mib("VmRSS")
    samples: list[Sample] = []
    end = time.perf_counter() + least_seconds
    while not samples or time.perf_counter() < end:
        samples.append(_run_step(peer))
    return samples, max(_memory_mib("VmHWM") - before, 0)


def release() -> None:
    _prepared.clear()
    gc.collect()
