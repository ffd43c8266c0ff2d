"""float64 tensors, end to end."""

import re

import pytest
import torch
import torch.nn.functional as F
import torch_xla

from bench import float64_fuzz
from tests import support

F64 = torch.float64
QUICK = ["add", "nearly equal", "Python scalars", "divide", "sort", "sum", "cumsum", "matmul"]


@pytest.mark.parametrize(
    "name",
    [pytest.param(n, marks=() if n in QUICK else pytest.mark.slow) for n in float64_fuzz.CASES],
)
def test_the_stated_bound_holds(name):
    assert float64_fuzz.good_bits(name, 1000) >= float64_fuzz.GOOD_BITS


def fewest_good_bits():
    return min(
        float64_fuzz.good_bits(n, 1000) for n in ("nearly equal", "Python scalars", "divide", "log")
    )


def test_a_compiler_that_reassociates_and_fuses_changes_nothing():
    flags = {"XLA_FLAGS": "--xla_cpu_enable_fast_math=true", "USUAL_CODEGEN": "1"}
    assert support.in_new_process(fewest_good_bits, XLA_EXT_DOWNCAST="1", **flags) >= 44


WITH_CONSTANTS = {
    "logarithms": lambda x: (x.log2(), x.log10()),
    "logit": lambda x: x.logit(0.3),
    "threshold": lambda x: F.threshold(x, 0.3, 0.1),
    "gelu": lambda x: F.gelu(x, approximate="tanh"),
    "bilinear": lambda x: F.interpolate(x[None, None], (3, 7), mode="bilinear"),
    "linspace": lambda x: x + torch.linspace(0.1, 0.7, 3, dtype=F64, device=x.device),
}


@pytest.mark.parametrize("name", WITH_CONSTANTS)
def test_an_ops_own_constants_keep_their_digits(device, name):
    x = torch.tensor([[0.1, 0.45, 0.9], [0.35, 0.2, 0.6]], dtype=F64)
    function = WITH_CONSTANTS[name]
    support.assert_same(function(x.to(device)), function(x), rtol=2**-40, atol=0)


@pytest.mark.parametrize(("base", "logarithm"), [(2, torch.log2), (10, torch.log10)])
def test_a_logarithm_counts_digits(device, base, logarithm):
    exponents = torch.arange(1, 37 if base == 2 else 12)
    numbers = (base**exponents + torch.tensor([[0], [-1]])).to(device)
    digits = logarithm(numbers.double()).floor().long()
    support.assert_same(digits, torch.stack([exponents, exponents - 1]))


def test_a_count_goes_on_past_2_24_from_step_to_step(device):
    seen = torch.tensor([2.0**24, 2.0**40], dtype=F64).to(device)
    for _ in range(3):
        seen += torch.ones(2).to(device)
        torch_xla.sync()
    assert seen.tolist() == [2**24 + 3, 2**40 + 3]


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.int64])
def test_a_python_scalar_stays_in_the_tensor_s_precision(device, dtype):
    def compute(x):
        return x == 0.1, x >= 0.7, x.masked_fill(x < 0.2, 0.3), x.isinf()

    x = torch.tensor([0.1, 0.7, 2]).to(dtype)
    with support.compiled_programs() as programs:
        results = compute(x.to(device))
        torch_xla.sync()
    support.assert_same(results, compute(x), rtol=0, atol=0)
    assert "minimum" not in programs[0] or not dtype.is_floating_point  # every sum of pairs has one
    assert (x.double().to(device) == 0.1).tolist() == [False] * 3


WARNED = """
    import sys, torch, warnings, xla_ext
    warnings.simplefilter("always")
    x = torch.ones(2).to("xla")
    steps = {
        "scalars": lambda: ((x > 0.7) * x.sum().item() + 1e-3).masked_fill(x > 2, 0.1).cpu(),
        "made on the device": lambda: (x.double() / 3).float().cpu(),
        "upload": lambda: torch.ones(2, dtype=torch.float64).to("xla").cpu(),
        "erf": lambda: x.double().erf().cpu(),
        "erf again": lambda: (x.double().erf() + 1).cpu(),
        "tiny": lambda: torch.tensor([1e-36], dtype=torch.float64).to("xla").cpu(),
        "infinite": lambda: torch.tensor([1e300], dtype=torch.float64).to("xla").cpu(),
        "infinite again": lambda: (x.double() * 1e200).cpu(),
    }
    for name, step in steps.items():
        with warnings.catch_warnings(record=True) as caught:
            step()
        for warning in caught:
            print(name, "-", warning.message)
"""


def assert_warnings(patterns, **settings):
    output = support.output_of(support.run_script(WARNED, XLA_EXT_DOWNCAST=1, **settings))
    for line, pattern in zip(output.splitlines(), patterns, strict=True):
        assert re.match(pattern, line), output


def test_each_loss_warns_once_with_its_op_and_line():
    assert_warnings(
        [
            r"erf - xla-ext computes this op in float32.*The op is erf, .*script.py:9\.",
            r"tiny - a float64 value is so small.*script.py:",
            r"infinite - a finite float64 value is too large.*script.py:",
        ]
    )


def test_a_python_number_that_becomes_zero_warns():
    script = """
        import torch, xla_ext
        x = torch.zeros(2, dtype=torch.float64).to("xla")
        (x + 1e-30).log().cpu(), x.clamp(min=torch.finfo(x.dtype).tiny).log().cpu()
        (x + 1e-300).log().cpu()
    """
    errors = support.run_script(script, XLA_EXT_DOWNCAST=1).stderr
    assert re.search(r"UserWarning: a float64 value is so small.*script.py:5\.", errors), errors


@pytest.mark.parametrize("by_profile", [False, True])
def test_single_floats_warn_once_also_if_they_are_made_on_the_device(tmp_path, by_profile):
    (tmp_path / "own.toml").write_text("format = 1\nhas_ieee_float32 = false")
    choice = (
        {"XLA_EXT_BACKEND": tmp_path / "own.toml"}
        if by_profile
        else {"XLA_EXT_DISABLE": "float64_pairs"}
    )
    assert_warnings(
        [
            r"made on the device - .* as float32.*divide \(aten::div\), at \S*script.py:7\.",
            r"infinite - a finite float64 value is too large",
        ],
        XLA_HLO_DEBUG=1,
        **choice,
    )


def gradients_of_lookups(device):
    ids, found = torch.tensor([[1, 2], [1, 0]]).to(device), []
    for lookup in (lambda x: x[ids], lambda x: x.gather(0, ids), lambda x: x[ids, ids]):
        table = torch.ones(4, 3, dtype=torch.float64).to(device).requires_grad_()
        (lookup(table) * 0.1).sum().backward()
        found.append(table.grad.cpu())
    wide = (ids.flatten() + 1) << 40
    return found, wide.new_zeros(3).scatter_reduce(0, ids.flatten(), wide, "amax").cpu()


def test_two_words_are_scattered_into_zeros_on_xlas_usual_machine_code():
    settings = {"XLA_EXT_DOWNCAST": "1", "USUAL_CODEGEN": "1"}
    actual = support.in_new_process(gradients_of_lookups, "xla", **settings)
    support.assert_same(actual, gradients_of_lookups("cpu"), rtol=2**-44, atol=0)
