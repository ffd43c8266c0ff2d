"""The test process itself runs with downcast on; other settings get processes of their own."""

import atexit
import os
import shutil
import tempfile
from pathlib import Path

import pytest
from hypothesis import settings

from tests import support, xla_dump

for name in [name for name in os.environ if name.startswith("XLA_")]:
    del os.environ[name]
DUMP = Path(tempfile.mkdtemp(prefix="xla-dump-"))
atexit.register(shutil.rmtree, DUMP, ignore_errors=True)
FLAGS = f"{xla_dump.flags(DUMP)} {support.codegen_flags()}"
os.environ.update(support.ALWAYS, XLA_EXT_DOWNCAST="1", XLA_FLAGS=FLAGS, _XLA_EXT_VERIFY="1")
# These reach the processes that start from here, pytest's workers too.
os.environ.update(OMP_NUM_THREADS="1", OPENBLAS_NUM_THREADS="1")
FOLDERS = [support.ROOT / "tests/startup", support.ROOT, os.getenv("PYTHONPATH")]
os.environ["PYTHONPATH"] = os.pathsep.join(map(str, filter(None, FOLDERS)))

if plugin := os.environ.get("TEST_PLUGIN"):
    os.environ.update(PJRT_DEVICE="LIBRARY", PJRT_LIBRARY_PATH=plugin)

settings.register_profile("quick", derandomize=True, deadline=None, max_examples=25, database=None)
settings.load_profile("quick")


@pytest.fixture(scope="session", autouse=True)
def started_backends():
    """Each XLA reads XLA_FLAGS once. Only torch_xla's may dump, so JAX starts without that."""
    flags, os.environ["XLA_FLAGS"] = os.environ["XLA_FLAGS"], support.codegen_flags()
    import jax

    if not hasattr(jax, "enable_x64"):  # as under `make stacks`
        jax.enable_x64 = jax.experimental.enable_x64
    jax.jit(lambda x: x + 1)(1)
    os.environ["XLA_FLAGS"] = flags
    support.start_device()
    yield
    support.stop_processes()


@pytest.fixture(autouse=True)
def no_64_bit_type():
    """XLA dumps a program only as it is first compiled, so every test's programs are looked at."""
    yield
    assert not support.wide_instructions_compiled()


@pytest.fixture
def device():
    import torch_xla

    return torch_xla.device()
