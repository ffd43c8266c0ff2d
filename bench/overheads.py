"""What xla-ext costs once: its passes at each compile, and its import."""

import statistics
import subprocess
import sys
import time
import tracemalloc
from typing import Any

from bench.workloads import Transformer

_TIMED_IMPORT = """
import time, torch_xla
start = time.perf_counter()
import xla_ext
print(time.perf_counter() - start)
"""


def import_seconds(runs: int) -> float:
    def once() -> float:
        command = ["env", "XLA_EXT_DOWNCAST=1", sys.executable, "-c", _TIMED_IMPORT]
        return float(subprocess.run(command, capture_output=True, check=True).stdout)

    return statistics.median(once() for _ in range(runs))


def pass_costs(layers: int) -> dict[str, float]:
    """Runs in xla-ext's process. Only the smaller model is compiled."""
    import torch_xla
    from torch_xla.debug import metrics

    from lowering.hlo.codec import read_module
    from xla_ext._runtime.interposer import compiler

    calls: list[tuple[float, Any]] = []
    rewrite = compiler.first_variant

    def timed(*arguments: Any) -> Any:
        start = time.perf_counter()
        result = rewrite(*arguments)
        calls.append((time.perf_counter() - start, arguments))
        return result

    step = Transformer("gpt2", 0.1, layers).prepare("xla-ext", "xla").step
    torch_xla.sync(wait=True)
    step()
    metrics.clear_all()
    compiler.first_variant = timed  # type: ignore[assignment]
    torch_xla.sync(wait=True)
    compiler.first_variant = rewrite
    ((seconds, (job, code, live)),) = calls
    compile_seconds = metrics.metric_data("CompileTime")[1] / 1e9 - seconds

    def cost(program: bytes) -> tuple[int, float, int]:
        timed(job, program, live)
        tracemalloc.start()
        rewrite(job, program, live)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return len(list(read_module(program).instructions())), calls[-1][0], peak

    small, large = cost(code), cost(_repeated(code, 10))
    return {
        "instructions": small[0],
        "passes, seconds": seconds,
        "XLA's compile, seconds": compile_seconds,
        "passes / XLA's compile": seconds / compile_seconds,
        **{
            f"tenfold: {name}": b / a
            for name, a, b in zip(("instructions", "time", "memory"), small, large, strict=True)
        },
    }


def _repeated(code: bytes, times: int) -> bytes:
    """A program with `times` copies of each instruction, all of them live."""
    from lowering.hlo import build
    from lowering.hlo.codec import read_module, write_module
    from lowering.hlo.module import Module
    from lowering.hlo.rewrite import substitute

    entry = read_module(code).entry

    def copies(*arguments: Any) -> list[Any]:
        roots = [substitute(entry, arguments, lambda x: x.replace()).root for _ in range(times)]
        return [output for root in roots for output in root.operands]

    shapes = [parameter.shape for parameter in entry.parameters]
    return write_module(Module(build.computation("repeated", shapes, copies)))
