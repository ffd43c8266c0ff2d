"""Times a workload in one contender's process."""

import gc
import re
import time
import warnings
from pathlib import Path
from typing import Any

from bench import contenders
from bench.workloads import Prepared

PEERS = ("xla-ext", "stock", "stock+flag", "jax", "torch", "torch sparse")

_prepared: list[Prepared] = []


def applies(peer: str, workload: Any) -> bool:
    if peer in ("jax", "torch sparse"):
        return hasattr(workload, "in_jax")
    return True


def enter(peer: str) -> None:
    warnings.simplefilter("ignore")
    contenders.enter(peer)


def _run_step(peer: str) -> None:
    kept = _prepared[0].step()
    if peer in contenders.CONTENDERS:
        import torch_xla
        import torch_xla.core.xla_model as xm

        torch_xla.sync(wait=True)
        xm.wait_device_ops()
    del kept


def _memory_mib(field: str) -> float:
    match = re.search(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())
    return int(match[1]) / 1024 if match else float("nan")


def prepare(peer: str, workload: Any) -> float:
    """Sets the workload up, warms it, and gives the checksum of its first step."""
    release()
    device = "xla" if peer in contenders.CONTENDERS else "cpu"
    _prepared.append(
        workload.in_jax() if peer == "jax" else workload.in_torch(device, "sparse" in peer)
    )
    _run_step(peer)
    checksum = _prepared[0].checksum()
    for _ in range(2):  # an optimizer's second step is another graph
        _run_step(peer)
    return checksum


def measure(peer: str, least_seconds: float) -> tuple[list[float], float]:
    """Some steps' milliseconds, and the most memory in MiB that one added."""
    Path("/proc/self/clear_refs").write_text("5")  # resets the peak
    before = _memory_mib("VmRSS")
    times: list[float] = []
    while sum(times) < least_seconds * 1000:
        start = time.perf_counter()
        _run_step(peer)
        times.append((time.perf_counter() - start) * 1000)
    return times, max(_memory_mib("VmHWM") - before, 0)


def release() -> None:
    _prepared.clear()
    gc.collect()
