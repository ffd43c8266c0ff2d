"""The faults seen on the vendors' compilers: each is gone, and comes back when its rule is off."""

import ast
import contextlib

import pytest
import torch
import torch.nn.functional as F

from tests import support
from tests.server_patches import guess_large_values, patched
from tests.support import assert_same
from tests.xla_ext.frontends.torch import models
from tests.xla_ext.frontends.torch.test_backends import TENSTORRENT, noise

NEURON = {"XLA_EXT_BACKEND": "neuron"}
IDS = torch.randint(64, (2, 32), generator=torch.Generator().manual_seed(0))
LARGE, X = IDS * 30_000_001 + 1, noise(8, 32)
CACHE = noise(1, 2, 8, 4)


# The rule that mends it, what happens without, the program and its inputs.
FAULTS = {
    "arange index": (
        "typed_compares",
        None,
        lambda x: x[torch.arange(2, device=x.device)],
        X,
    ),
    "linear": ("plain_dot", "rule plain_dot", lambda x: F.linear(x.round(), x.round()), X),
    "argmin": ("variadic_reduce", "rule variadic_reduce", lambda x: x.argmin(-1), X),
    "any as a number": ("boolean_any", "rule boolean_any", lambda x: (x > 0).any(-1) * 3, X),
    "argsort": ("multi_key_sort", None, lambda i: (i + 1).argsort(stable=True), IDS),
    "remainder": ("integer_divide", None, lambda i: i % 7, LARGE),
    "int32 divide": (
        "integer_divide",
        None,
        lambda i: i.div(7, rounding_mode="trunc"),
        LARGE.int(),
    ),
    "negative sum": ("integer_reduce", None, lambda i: (i - 40).sum(-1), IDS),
    "amax": ("integer_reduce", None, lambda i: i.amax(-1), LARGE),
    "cumsum": ("integer_scan", None, lambda i: i.cumsum(-1), LARGE // 41),
    "where": ("integer_select", None, lambda i: torch.where(i > 9, i, -i), LARGE),
    "transpose": ("integer_transpose", None, lambda i: i.t().contiguous(), LARGE),
    "index_select": ("float_gather", None, lambda x, i: x.index_select(0, i), X, IDS[0] % 8),
    "ids beyond 65,535": (
        "integer_sort",
        None,
        lambda i: i.sort().values,
        torch.tensor([65_540, 4, 65_540, 69_999]),
    ),
    "next cache position": (
        "cache_write",
        None,
        lambda cache, at: cache.index_copy(2, at + 1, -cache[:, :, :1]),
        CACHE,
        torch.tensor([4]),
    ),
}


# Another rule would hide the fault.
ALSO_OFF = {
    "multi_key_sort": {"integer_sort", "sort_payload"},
    "typed_compares": {"bounds_check", "simplify"},
}


def outcome(name, device, rule_off=None):
    """The result, or the error's text. XLA_EXT_DISABLE would need a process for each rule."""
    _, _, program, *inputs = FAULTS[name]
    # Some faults need a program that takes large values.
    guess = {"xla_ext._runtime.server.variants.guess": guess_large_values}
    off = {rule_off, *ALSO_OFF.get(rule_off, ())}
    with patched(guess, off) if rule_off else contextlib.nullcontext():
        try:
            return support.to_cpu(program(*(x.to(device) for x in inputs)))
        except (RuntimeError, ValueError) as error:
            return str(error)


@pytest.mark.parametrize("name", FAULTS)
def test_a_fault_is_mended_by_its_rule(name):
    (rule, error, *_), expected = FAULTS[name], outcome(name, "cpu")
    uncached = TENSTORRENT | {"XLA_COMPILATION_CACHE_SIZE": "0"}
    assert_same(support.in_process(outcome, name, "xla", **uncached), expected, rtol=0, atol=0)
    assert_same(support.in_process(outcome, name, "xla", **NEURON), expected, rtol=0, atol=0)
    without = support.in_process(outcome, name, "xla", rule, **uncached)
    if error:
        assert error in without
    else:
        assert not isinstance(without, str) or "does not fit" in without, without
        with pytest.raises((AssertionError, TypeError)):
            assert_same(without, expected, rtol=0, atol=0)


def test_the_rehearsal_imports_none_of_the_workarounds():
    paths = (support.ROOT / "lowering/passes/rehearsal").glob("*.py")
    nodes = (node for path in paths for node in ast.walk(ast.parse(path.read_text())))
    imported = {node.module for node in nodes if isinstance(node, ast.ImportFrom)}
    passes = {name.split(".")[2] for name in imported if name.startswith("lowering.passes.")}
    assert passes == {"context", "rehearsal", "rules"}


@pytest.mark.slow
@pytest.mark.parametrize("name", models.NAMES)
@pytest.mark.parametrize(
    "settings",
    [{"XLA_EXT_DOWNCAST": "1", "XLA_STABLEHLO_COMPILE": "1"}, TENSTORRENT, NEURON],
    ids=["stablehlo", "tenstorrent", "neuron"],
)
def test_models_train_and_generate(settings, name, tmp_path):
    from tests.xla_ext.frontends.torch.test_models import CLOSE, generate

    close = {"rtol": 0.05, "atol": 0.02} if settings is TENSTORRENT else CLOSE  # bf16 kernels
    if settings is TENSTORRENT and name == "resnet":
        # A tie in a rounded pool sends a whole gradient elsewhere, which no tolerance covers.
        profile = tmp_path / "exact_pools.toml"
        lifted = ["max_pool2d_bf16", "max_pool2d_backward_bf16"]
        profile.write_text(f"format = 1\nextends = 'tenstorrent'\nlifted = {lifted}")
        settings, close = settings | {"XLA_EXT_BACKEND": profile}, CLOSE
    trained = support.in_process(models.train, name, "xla", **settings)
    assert_same(trained, models.train(name, "cpu"), **close)
    if name in ("gpt2", "t5", "llama", "mixtral"):
        assert support.in_process(tokens, name, **settings) == generate(name, "cpu").tolist()


def tokens(name):
    from tests.xla_ext.frontends.torch.test_models import generate

    return generate(name, "xla").tolist()
