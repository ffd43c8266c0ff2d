"""Runs test code under other settings, and compares results."""

import collections
import contextlib
import functools
import importlib.metadata
import multiprocessing
import os
import runpy
import signal
import subprocess
import sys
import tempfile
import textwrap
from pathlib import Path

import torch

from _xla_ext_worker import WorkerProcess
from bench import contenders
from tests import xla_dump

ROOT = Path(__file__).parents[1]
CPU_PLUGIN = importlib.metadata.distribution("xla-cpu-pjrt").locate_file("xla_plugins/xla_cpu_pjrt")
SPMD = {"CPU_NUM_DEVICES": "4", "XLA_USE_SPMD": "1"}
# Each program that is kept holds memory mappings, which every compile counts.
ALWAYS = {"PJRT_DEVICE": "CPU", "XLA_COMPILATION_CACHE_SIZE": "256"}
_SECONDS = 300
_MOST_PROCESSES = 4  # each comes to hold gigabytes of compiled programs
_processes = collections.OrderedDict()
_wide_instructions = []
_FORKS = multiprocessing.get_context("forkserver")
_FORKS.set_forkserver_preload(["tests.preloaded"])


def start_device():
    import torch_xla

    import xla_ext  # noqa: F401

    # Autograd counts its devices at the first backward, so that one must be on XLA.
    torch.ones(1).to(torch_xla.device()).requires_grad_().sum().backward()


def environment_for(settings):
    kept = {name: value for name, value in os.environ.items() if not name.startswith("XLA_")}
    flags = f"{settings.get('XLA_FLAGS', '')} {codegen_flags(os.environ | settings)}".strip()
    given = {name: str(value) for name, value in settings.items()}
    return kept | ALWAYS | given | {"XLA_FLAGS": flags}


def codegen_flags(settings=os.environ):
    """Tests compile far more than they run. `make slow` runs them on XLA's usual machine code."""
    return "" if settings.get("USUAL_CODEGEN") else contenders.QUICK_COMPILES


def _take_on(environment):
    os.environ.clear()
    os.environ.update(environment)


def _enter(environment):
    _take_on(environment)
    start_device()


def in_process(job, *arguments, **settings):
    """`job(*arguments)` in a process with `settings`, which later calls share."""
    key = tuple(sorted(settings.items()))
    if key not in _processes:
        stop_processes(_MOST_PROCESSES - 1)
        folder = tempfile.TemporaryDirectory()
        _processes[key] = _process(settings, folder.name), folder
    _processes.move_to_end(key)
    return _processes[key][0].run(job, *arguments)


def in_new_process(job, *arguments, **settings):
    with tempfile.TemporaryDirectory() as folder, _process(settings, folder) as process:
        return process.run(job, *arguments)


def _process(settings, dump):
    flags = {"XLA_FLAGS": f"{xla_dump.flags(Path(dump))} {settings.get('XLA_FLAGS', '')}"}
    return new_process(settings | flags)


def new_process(settings, seconds=_SECONDS):
    setup = functools.partial(_enter, environment_for(settings))
    return WorkerProcess(setup, seconds, start="forkserver")


def stop_processes(kept=0):
    """Those that have gone unused the longest."""
    while len(_processes) > kept:
        _, (process, folder) = _processes.popitem(last=False)
        process.stop()
        folder.cleanup()


@contextlib.contextmanager
def as_file(source):
    with tempfile.TemporaryDirectory() as folder:
        script = Path(folder, "script.py")
        script.write_text(textwrap.dedent(source))
        yield script


def run_in_new_python(source, *arguments, **settings):
    """For a script whose first imports, or whose exit, are what is tested."""
    with as_file(source) as script:
        return run_python(script, *arguments, **settings)


def run_script(source, *arguments, **settings):
    """Runs `source` in a new process, which has imported torch and JAX but not torch_xla."""
    with as_file(source) as script:
        argv, outputs = [str(x) for x in (script, *arguments)], [script.with_name(n) for n in "12"]
        process = _FORKS.Process(target=_run_main, args=(argv, environment_for(settings), outputs))
        process.start()
        process.join(_SECONDS)
        process.kill()
        process.join()
        return subprocess.CompletedProcess(argv, process.exitcode, *map(Path.read_text, outputs))


def _run_main(argv, environment, outputs):
    for stream, path in enumerate(outputs, 1):
        os.dup2(os.open(path, os.O_WRONLY | os.O_CREAT), stream)
    _take_on(environment)
    signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job ignores it
    multiprocessing.set_start_method(None, force=True)
    sys.argv = argv
    runpy.run_path(argv[0], run_name="__main__")


def run_python(*arguments, cwd=ROOT, **settings):
    return subprocess.run(
        [sys.executable, *map(str, arguments)],
        env=environment_for(settings),
        cwd=cwd,
        capture_output=True,
        text=True,
        timeout=_SECONDS,
        check=False,
    )


def output_of(result):
    assert result.returncode == 0, result.stderr
    return result.stdout.strip()


def dump_folder():
    return Path(os.environ["XLA_FLAGS"].split("--xla_dump_to=")[1].split()[0])


@contextlib.contextmanager
def compiled_programs():
    """Gives a list that, on leaving, holds XLA's dump of each program compiled meanwhile."""
    import torch_xla

    torch_xla.sync()
    _take_programs()
    programs = []
    yield programs
    programs += _take_programs()


def _take_programs():
    programs = xla_dump.take_programs(dump_folder())
    _wide_instructions.extend(xla_dump.wide_instructions(*programs))
    # A process that has compiled many also compiles placeholders, to unload programs.
    return [program for program in programs if not program.startswith("HloModule placeholder")]


def wide_instructions_compiled():
    """All that XLA was given since the last call, also in programs that a test has taken."""
    _take_programs()
    found = _wide_instructions.copy()
    _wide_instructions.clear()
    return found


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
