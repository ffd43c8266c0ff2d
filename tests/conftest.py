"""The test process itself runs with downcast on; other settings get processes of their own."""

import atexit
import os
import shutil
import tempfile
from pathlib import Path

import pytest
from hypothesis import settings

from bench import xla_dump
from tests import support

for name in [name for name in os.environ if name.startswith("XLA_")]:
    del os.environ[name]
DUMP = Path(tempfile.mkdtemp(prefix="xla-dump-"))
atexit.register(shutil.rmtree, DUMP, ignore_errors=True)
FLAGS = f"{xla_dump.flags(DUMP)} {support.codegen_flags()}"
os.environ.update(PJRT_DEVICE="CPU", XLA_EXT_DOWNCAST="1", XLA_FLAGS=FLAGS)

settings.register_profile("quick", derandomize=True, deadline=None, max_examples=25, database=None)
settings.load_profile("quick")


@pytest.fixture(scope="session", autouse=True)
def started_backends():
    """Each XLA reads XLA_FLAGS once. Only torch_xla's may dump, so JAX starts without that."""
    flags, os.environ["XLA_FLAGS"] = os.environ["XLA_FLAGS"], support.codegen_flags()
    import jax

    jax.jit(lambda x: x + 1)(1)
    os.environ["XLA_FLAGS"] = flags
    support.start_device()
    yield
    support.stop_processes()


@pytest.fixture
def device():
    """The XLA device. The test fails if XLA's dump shows that it was given a 64-bit type."""
    import torch_xla

    xla_dump.take_programs(DUMP)
    yield torch_xla.device()
    assert not xla_dump.wide_instructions(*xla_dump.take_programs(DUMP))
