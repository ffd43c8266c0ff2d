"""Times a workload in one contender's process."""

import gc
import re
import time
import warnings
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch

from bench import contenders
from bench.rows_alone import ROWS_ALONE
from bench.workload import WARM_STEPS, Prepared, Workload

ON_XLA = ("xla-ext", "stock", contenders.ON_OUR_PLUGIN, "stock+flag")
ON_JAX = ("jax", "jax sparse", "torchax", contenders.TORCHAX_WITH_US)
PEERS = (*ON_XLA, *ON_JAX, "torch", "torch sparse", "fbgemm", ROWS_ALONE)

_prepared: list[Prepared] = []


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
    if peer in ON_XLA:
        import torch_xla
        import torch_xla.core.xla_model as xm

        torch_xla.sync(wait=True)
        xm.wait_device_ops()
    del kept
    return Sample((time.perf_counter() - start) * 1000, (traced - start) * 1000)


def _memory_mib(field: str) -> float:
    match = re.search(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())
    return int(match[1]) / 1024 if match else float("nan")


def prepare(peer: str, workload: Workload) -> Any:
    """Sets the workload up and warms it. Gives its result."""
    release()
    _prepared.append(workload.prepare(peer, "xla" if peer in ON_XLA else "cpu"))
    return _warm_result(peer)


def expected(workload: Workload) -> Any:
    _prepared[:] = [workload.reference()]
    result = _warm_result("torch")
    release()
    return result


def _warm_result(peer: str) -> Any:
    for _ in range(WARM_STEPS):
        _run_step(peer)
    result = _prepared[0].result()
    if isinstance(result, torch.Tensor):
        result = result.cpu().float()
    return np.asarray(result, np.float32)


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
