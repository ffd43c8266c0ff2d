"""Each program runs in a process with plain JAX, and in ones with xla-ext."""

import contextlib
import functools

import numpy as np
import pytest

from _xla_ext_worker import WorkerProcess
from tests import xla_dump
from tests.conformance import jax_harnesses
from tests.xla_ext.frontends.jax import programs


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    """Gives a program's results and warnings under a profile, or with None on plain JAX."""
    with contextlib.ExitStack() as processes:

        @functools.cache
        def process(backend, uses_shardy):
            dump = backend and tmp_path_factory.mktemp("dump")
            settings = {"JAX_NUM_CPU_DEVICES": "4", "XLA_EXT_BACKEND": backend or "cpu"}
            settings["JAX_USE_SHARDY_PARTITIONER"] = str(uses_shardy)
            start = functools.partial(jax_harnesses.start, dump, **settings)
            return processes.enter_context(WorkerProcess(start, 300)), dump

        def run(name, backend, uses_shardy=True):
            worker, dump = process(backend, uses_shardy)
            answer = worker.run(programs.results_of, name)
            compiled = xla_dump.take_programs(dump) if dump else []
            if name in programs.CALLING_BACK and dump:  # the others are the host's
                assert (compiled := [x for x in compiled if "python_cpu_callback" in x])
            assert not xla_dump.wide_instructions(*compiled)
            return answer

        yield run


def assert_agree(actual, expected, bits):
    assert [(x.dtype, x.shape) for x in actual] == [(x.dtype, x.shape) for x in expected]
    for got, wanted in zip(actual, expected, strict=True):
        if wanted.dtype == np.float64:
            error = 2.0**-bits * np.abs(wanted).max(initial=0)
            np.testing.assert_allclose(got, wanted, rtol=0, atol=error)
        else:
            np.testing.assert_array_equal(got, wanted)


@pytest.mark.parametrize("name", programs.PROGRAMS)
def test_integers_are_equal_and_float64_keeps_its_precision(run, name):
    results, warnings = run(name, "cpu")
    assert_agree(results, run(name, None)[0], bits=44)
    assert not warnings


@pytest.mark.parametrize(
    "name", ["sharded_arrays", "explicit_mesh", "shard_map", "pmap", "sharded_callbacks"]
)
def test_the_older_partitioner_serves_too(run, name):
    assert_agree(run(name, "cpu", uses_shardy=False)[0], run(name, None)[0], bits=44)


@pytest.mark.parametrize(
    ("backend", "names"),
    [
        (
            "tenstorrent",
            ["control_flow", "open_ended_loop", "shard_map", "top_k_and_sorts", "prints"],
        ),
        ("neuron", ["shard_map_inside_another"]),  # where a check must leave both
        *(
            pytest.param(x, programs.PROGRAMS, marks=pytest.mark.slow)
            for x in ("tenstorrent", "neuron")
        ),
    ],
)
def test_a_rehearsal_gives_the_same_and_rejects_what_its_backend_would(run, backend, names):
    for name in names:
        if (name, backend) == ("open_ended_loop", "neuron"):
            with pytest.raises(RuntimeError, match=r"neuron would reject .* it lacks a loop"):
                run(name, backend)
        elif name in programs.CALLING_BACK:
            with pytest.raises(RuntimeError, match=f"{backend} cannot call back into Python"):
                run(name, backend)
        else:
            assert_agree(run(name, backend)[0], run(name, None)[0], bits=44)
