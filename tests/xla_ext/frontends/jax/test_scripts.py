"""Whole JAX scripts: how they start, what they report and how they end."""

import json
import textwrap

import numpy as np
import pytest

from tests import support
from tests.support import output_of, run_in_new_python
from tests.xla_ext.runtime.test_residency import LIMIT

OPENING = """
import sys, jax, jax.numpy as jnp, numpy as np
jax.config.update("jax_enable_x64", True)
"""
# XLA's own float64 takes a subnormal for zero.
IS_NARROWED = "print(float(jnp.asarray(5e-324) * 2) != 0)\n"
HIDE_TORCH = 'import sys; sys.modules.update(dict.fromkeys(["torch", "torch_xla"]))\n'


def command(name, source, *options, **settings):
    with support.as_file(source) as script:
        return support.run_python("-m", "xla_ext", name, *options, script, **settings)


def narrowed(script, *arguments, **settings):
    """Quicker than a command, where the start and the exit are not what is tested."""
    source = HIDE_TORCH + "import xla_ext.jax" + OPENING + textwrap.dedent(script)
    return support.run_script(source, *arguments, XLA_EXT_DOWNCAST=1, **settings)


def test_run_narrows_an_unedited_script_and_loads_no_torch():
    result = command("run", OPENING + IS_NARROWED + "print('torch' in sys.modules)")
    assert output_of(result).split() == ["True", "False"]
    assert not result.stderr


@pytest.mark.parametrize(
    ("opening", "is_narrowed"),
    [
        ("import jax, xla_ext.jax", True),
        (HIDE_TORCH + "import xla_ext.jax", True),
        (HIDE_TORCH + "import xla_ext", True),
        ("import jax, xla_ext; xla_ext.ops.embedding_dense_backward", False),
    ],
)
def test_beside_torch_only_its_own_import_wraps_jax(opening, is_narrowed):
    closing = "print(xla_ext.status()['downcast'])"
    result = run_in_new_python(opening + OPENING + IS_NARROWED + closing, XLA_EXT_DOWNCAST=1)
    assert output_of(result).split() == [str(is_narrowed), "True"]


def test_the_tests_own_jax_is_not_wrapped():
    import jax

    with jax.enable_x64():
        assert float(jax.numpy.asarray(5e-324) * 2) == 0


def test_a_late_import_is_a_clear_error():
    result = run_in_new_python("import jax; jax.devices(); import xla_ext.jax", XLA_EXT_DOWNCAST=1)
    assert "too late" in result.stderr.splitlines()[-1]


def test_an_old_jax_fails_the_import_but_only_warns_a_script_that_may_not_use_it():
    script = """
        import jax
        jax.__version__, jax.__version_info__ = "0.6.2", (0, 6, 2)
        from xla_ext import _activation
        _activation.follow_jax()
        import xla_ext.jax
    """
    errors = run_in_new_python(script).stderr
    assert "UserWarning: JAX runs without xla-ext" in errors
    assert "ImportError: xla-ext needs JAX 0.7.1 or later, but 0.6.2" in errors


@pytest.mark.slow
def test_a_script_may_use_both_frameworks():
    script = """
import torch, torch_xla
ids = np.array([3, 2**62 + 1])
by_torch = (torch.tensor(jnp.asarray(ids).tolist()).to("xla") * 3).cpu().numpy()
print((jnp.asarray(by_torch) % 1009).tolist() == (ids * 3 % 1009).tolist())
print((torch.tensor([5e-324], dtype=torch.float64).to("xla") * 2).item() != 0)
"""
    assert output_of(command("run", OPENING + script + IS_NARROWED)).split() == ["True"] * 3


def test_audit_reports_by_source_line():
    script = """
@jax.jit
def step(x, t):
    hashed = x * 1_000_003 % 1009
    return hashed, jax.lax.erf(t)
for n in (3, 4):
    step(np.arange(n) + 2**40, np.ones(3))
"""
    result = command("audit", OPENING + script, "--strict", "--json")
    assert result.returncode == 1
    rows = json.loads(result.stdout)["events"]
    found = {(row["line"].rpartition("/")[2], row["op"], row["action"]) for row in rows}
    assert found >= {
        ("script.py:7", "mul", "two-word"),
        ("script.py:7", "mul", "recompiled"),
        ("script.py:8", "erf", "two-word"),
        ("", "argument x", "64-bit tensor"),
    }
    assert {line for line, op, _ in found if op.startswith("rem")} == {"script.py:7"}


@pytest.mark.parametrize(
    ("script", "status", "verdict"),
    [
        ("import jax", 1, "no program"),
        (OPENING + "jnp.arange(3, dtype='int32') + 1", 0, "nothing needs"),
        (OPENING + "jnp.arange(3)", 1, "1 64-bit tensor"),
    ],
    ids=["no program", "32 bits", "only an output"],
)
def test_a_strict_audit_passes_only_on_programs_with_no_64_bit_tensor(script, status, verdict):
    result = command("audit", script, "--strict")
    assert (result.returncode, verdict in result.stdout) == (status, True)


def test_a_failed_check_raises_at_each_read_or_else_at_exit():
    script = """
cents = jax.jit(lambda t: (t * 100).astype(int))
doubtful = cents(np.array([1e14]))
for read in (doubtful.tolist, (doubtful + 1).tolist):
    try:
        read()
    except RuntimeError as error:
        print("script.py:5" in str(error))
print(cents(np.array([0.25])).item())
cents(np.array([1.7e15]))
"""
    result = command("run", OPENING + script, XLA_EXT_ENABLE="float64_pairs")
    assert (result.returncode, result.stdout.split()) == (1, ["True", "True", "25"])
    assert "The value is about 1.7e+17" in result.stderr


@pytest.mark.skipif(LIMIT > 2**20, reason="this machine's limit cannot be approached")
@pytest.mark.slow
def test_programs_are_dropped_before_memory_mappings_run_out():
    script = f"""
import mmap
count = lambda: open("/proc/self/maps").read().count("\\n")
step = jax.jit(lambda table, ids: table.at[ids % 5].add(table[ids % 5] + 1))
table = step(np.zeros(5, "int32"), np.arange(1))
ballast = [mmap.mmap(-1, 1) for _ in range({LIMIT - 500} - count())]
before = count()
for length in range(2, 12):
    table = step(table, np.arange(length) + 5 * 2**40)
print(table.tolist(), count() - before < 250)
"""
    expected = np.array([1, 0, 0, 0, 0])
    for length in range(2, 12):
        np.add.at(expected, np.arange(length) % 5, expected[np.arange(length) % 5] + 1)
    result = command("run", OPENING + script, USUAL_CODEGEN=1)
    assert output_of(result) == f"{expected.tolist()} True"


@pytest.mark.slow
def test_the_persistent_cache_gives_warm_starts_and_is_safe_to_share_with_plain_jax(tmp_path):
    script = OPENING + "print(jax.jit(lambda x, t: (x * x % 1009, t * 3))(2**31 + 1, 0.1)[::-1])"
    cache = {
        "JAX_COMPILATION_CACHE_DIR": tmp_path / "cache",
        "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": 0,
    }
    plain = output_of(run_in_new_python(script, **cache))

    def ours(name):
        flags = f"--xla_dump_to={tmp_path / name}"
        return output_of(command("run", script + "\n" + IS_NARROWED, XLA_FLAGS=flags, **cache))

    cold = ours("start")
    assert cold.splitlines() == [plain, "True"]
    for dump in (tmp_path / "start").glob("*before_optimizations.txt"):
        assert "64[" not in dump.read_text()
        dump.unlink()
    assert ours("start") == cold
    assert not [*(tmp_path / "start").glob("*before_optimizations.txt")]
    assert [*(tmp_path / "cache").glob("xla-ext-*")]
    assert output_of(run_in_new_python(script, **cache)) == plain


def test_a_plugin_is_wrapped_with_its_profile_and_the_cpu_beside_it_is_not():
    script = f"""
from jax._src import xla_bridge
import xla_ext.jax
xla_bridge.register_plugin("tt", priority=500, library_path="{support.CPU_PLUGIN}/xla_cpu_pjrt.so")
ids = np.array([3, 2**62 + 1])
print((jnp.asarray(ids) * 3 % 1009).tolist() == (ids * 3 % 1009).tolist())
{IS_NARROWED}
print(xla_ext.status()["backend"], float(jax.device_put(0.1, jax.devices("cpu")[0])))
"""
    assert output_of(run_in_new_python(OPENING + script)).split() == [
        "True",
        "True",
        "tenstorrent",
        "0.1",
    ]


def test_a_program_may_shard_an_argument_that_grows():
    script = """
jax.config.update("jax_num_cpu_devices", 2)
mesh = jax.sharding.Mesh(np.array(jax.devices()), ("a",))
steps = [
    lambda x: jax.lax.with_sharding_constraint(x, jax.NamedSharding(mesh, jax.P("a"))) * 1021,
    jax.shard_map(lambda x: x * 1021, mesh=mesh, in_specs=jax.P("a"), out_specs=jax.P("a")),
]
for step in map(jax.jit, steps):
    print(*(np.asarray(step(np.array([value, 1, -2, 3])))[0] for value in (1, 2**40, 2)))
"""
    result = narrowed(script)
    assert output_of(result).splitlines() == [f"1021 {1021 * 2**40} 2042"] * 2


def test_the_persistent_cache_keeps_to_jax_s_size_limit(tmp_path):
    script = """
import pathlib
folder = pathlib.Path(sys.argv[1])
sizes = lambda: [path.stat().st_size for path in folder.iterdir()]
jax.config.update("jax_compilation_cache_dir", str(folder))
step = jax.jit(lambda x: x * 3)
step(np.arange(2))
jax.config.update("jax_compilation_cache_max_size", limit := sum(sizes()) * 7 // 2)
for length in range(3, 10):
    step(np.arange(length))
print(len(sizes()) > 1, sum(sizes()) <= limit)
"""
    assert output_of(narrowed(script, tmp_path)) == "True True"


def test_a_backend_may_be_dropped_and_started_again():
    script = """
import gc, jax.extend.backend
for n in (4, 5):
    print(np.asarray(jax.jit(lambda x: x * x)(jax.device_put(np.arange(n) + 2**25)))[0])
    jax.extend.backend.clear_backends()
    jax.clear_caches()
    gc.collect()
"""
    assert output_of(narrowed(script)).split() == [str(2**50)] * 2


def test_both_words_count_and_are_freed_by_donation_and_deletion():
    script = """
held = lambda: int(open("/proc/self/statm").read().split()[1]) * 4096 >> 20
step = jax.jit(lambda x: x * 3 + 1, donate_argnums=0)
states = [step(jax.device_put(np.full(2**24, 2**40 + 1))).block_until_ready()]
print(states[0].on_device_size_in_bytes() >> 20)
before = held()
for n in range(12):
    states.append(step(states[-1] + 0 if n % 2 else states[-1]).block_until_ready())
    states[-2].is_deleted() or states[-2].delete()
print(held() - before < 300)  # each second buffer has 64 MiB
"""
    assert output_of(narrowed(script)).split() == ["128", "True"]


def test_a_wide_read_does_not_wait_for_its_program():
    script = """
slow = jax.jit(lambda x: jax.lax.fori_loop(0, 40_000, lambda _, y: y * 3 + 1, x))
result = slow(np.full(2**14, 2**40))
result.copy_to_host_async()
print(result.is_ready(), np.asarray(result)[0] == np.asarray(result)[-1])
"""
    assert output_of(narrowed(script, USUAL_CODEGEN=1)).split() == ["False", "True"]


def test_a_copy_on_another_device_is_spoiled_too():
    script = """
        jax.config.update("jax_num_cpu_devices", 2)
        to_integer = jax.jit(lambda x: x.astype(int))
        for value in (1e17, 5.0):
            copy = jax.device_put(to_integer(np.array([value])), jax.devices()[1])
            for _ in range(2):
                try:
                    print(np.array(copy)[0])
                except jax.errors.JaxRuntimeError:
                    print("raised")
    """
    result = narrowed(script, XLA_EXT_ENABLE="float64_pairs")
    assert output_of(result).split() == ["raised", "raised", "5", "5"]


def test_float32_linear_algebra_under_tenstorrent_s_rehearsal():
    script = """
        import jax.scipy.linalg, scipy.linalg
        a = np.random.default_rng(0).normal(size=(5, 5)).astype("float32")
        own = jnp.linalg.solve(a, a.T), jnp.linalg.qr(a)[1], jax.scipy.linalg.expm(a)
        others = np.linalg.solve(a, a.T), np.linalg.qr(a)[1], scipy.linalg.expm(a)
        print(all(np.allclose(x, y, atol=1e-4) for x, y in zip(own, others)))
    """
    result = command("run", OPENING + textwrap.dedent(script), "--backend", "tenstorrent")
    assert output_of(result) == "True"


def test_a_callback_s_error_names_the_library_that_asked():
    script = """
        def raises(x): ...
        raises.__module__ = "equinox._errors"
        jax.jit(lambda x: jax.pure_callback(raises, x, x))(np.ones(1))
    """
    result = narrowed(script, XLA_EXT_BACKEND="neuron")
    assert "EQX_ON_ERROR=nan" in result.stderr


def test_a_callback_has_ended_when_its_program_s_call_returns():
    script = """
        import time
        def slow(x):
            time.sleep(0.3)
            print(x)
            return x
        jax.jit(lambda x: jax.pure_callback(slow, x[0, 0], (x @ x)[0, 0]))(np.ones((99, 99), "f"))
        print("returned")
    """
    assert output_of(narrowed(script)) == "99.0\nreturned"


def test_a_private_name_that_a_newer_jax_lacks_gets_one_clear_message():
    script = """
        import jax
        jax.__version__, jax.__version_info__ = "9.0.0", (9, 0, 0)
        del jax._src.compilation_cache.is_cache_used
        import xla_ext.jax
    """
    last_line = run_in_new_python(script, XLA_EXT_DOWNCAST=1).stderr.splitlines()[-1]
    assert last_line.startswith("ImportError: JAX 9.0.0 is newer than any that xla-ext knows")


def test_a_large_maximum_keeps_a_nan():
    """Plain JAX loses it on a CPU."""
    script = """
        x = np.ones((64, 4096), "float32")
        x[:, 700] = np.nan
        print(all(np.isnan(f(x, axis)).any() for f in (jnp.max, jnp.min) for axis in (0, 1, None)))
    """
    assert output_of(narrowed(script, XLA_EXT_DISABLE="cpu_forms", USUAL_CODEGEN=1)) == "True"
