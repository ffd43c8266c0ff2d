"""Runs test code under other settings, and compares results."""

import contextlib
import functools
import os
import subprocess
import sys
import tempfile
import textwrap
from pathlib import Path

import torch

from bench import xla_dump
from bench.survivor import Survivor

ROOT = Path(__file__).parents[1]
SPMD = {"CPU_NUM_DEVICES": "4", "XLA_USE_SPMD": "1"}
_SECONDS = 300
_processes = {}


def start_device():
    import torch_xla

    import xla_ext  # noqa: F401

    # Autograd counts its devices at the first backward, so that one must be on XLA.
    torch.ones(1).to(torch_xla.device()).requires_grad_().sum().backward()


def _environment(settings):
    kept = {name: value for name, value in os.environ.items() if not name.startswith("XLA_")}
    return kept | {"PJRT_DEVICE": "CPU"} | settings


def _enter(settings):
    environment = _environment(settings)
    os.environ.clear()
    os.environ.update(environment)
    start_device()


def in_process(job, *arguments, **settings):
    """`job(*arguments)` in a process with `settings`, which later calls share."""
    key = tuple(sorted(settings.items()))
    if key not in _processes:
        folder = tempfile.TemporaryDirectory()
        _processes[key] = _process(settings, folder.name), folder
    return _processes[key][0].run(job, *arguments)


def in_new_process(job, *arguments, **settings):
    with tempfile.TemporaryDirectory() as folder, _process(settings, folder) as process:
        return process.run(job, *arguments)


def _process(settings, dump):
    flags = {"XLA_FLAGS": xla_dump.flags(Path(dump))}
    return Survivor(functools.partial(_enter, settings | flags), _SECONDS)


def stop_processes():
    while _processes:
        _, (process, folder) = _processes.popitem()
        process.stop()
        folder.cleanup()


def run_script(source, *arguments, cwd=ROOT, **settings):
    """Runs `source` in a new Python."""
    with tempfile.TemporaryDirectory() as folder:
        script = Path(folder, "script.py")
        script.write_text(textwrap.dedent(source))
        return run_python(script, *arguments, cwd=cwd, **settings)


def run_python(*arguments, cwd=ROOT, **settings):
    return subprocess.run(
        [sys.executable, *map(str, arguments)],
        env=_environment({name: str(value) for name, value in settings.items()}),
        cwd=cwd,
        capture_output=True,
        text=True,
        timeout=_SECONDS,
        check=False,
    )


def output_of(result):
    assert result.returncode == 0, result.stderr[-3000:]
    return result.stdout.strip()


@contextlib.contextmanager
def compiled_programs():
    """Gives a list that, on leaving, holds XLA's dump of each program compiled meanwhile."""
    import torch_xla

    folder = Path(os.environ["XLA_FLAGS"].split("--xla_dump_to=")[1].split()[0])
    torch_xla.sync()
    xla_dump.take_programs(folder)
    programs = []
    yield programs
    programs += xla_dump.take_programs(folder)


def fallbacks():
    """The ops that torch_xla ran on the CPU since its counters were cleared."""
    from torch_xla.debug import metrics

    return [name for name in metrics.counter_names() if name.startswith("aten::")]


def to_cpu(tree):
    return torch.utils._pytree.tree_map_only(torch.Tensor, lambda x: x.detach().cpu(), tree)


def assert_same(actual, expected, **tolerances):
    torch.testing.assert_close(to_cpu(actual), to_cpu(expected), equal_nan=True, **tolerances)


def ramp(*shape, dtype=torch.float32):
    """Distinct, unordered values that bf16 holds exactly."""
    count = torch.Size(shape).numel()
    values = (torch.arange(count) * 53 + 11) % 223 - 111
    return (values / 4 if dtype.is_floating_point else values).reshape(shape).to(dtype)
