"""Tenstorrent's kernels that round, and the linear algebra that its compiler lacks."""

import jax.numpy as jnp
import numpy as np
import pytest
import torch
import torch.nn.functional as F
from jax import lax

from lowering.errors import LoweringError
from tests import support
from tests.lowering.programs import assert_exact, hlo_of, narrowed, opcodes, run_narrowed
from tests.support import assert_same
from tests.xla_ext.frontends.torch.test_backends import TENSTORRENT, noise

PLAIN = {"backend": "tenstorrent", "disable": {"exact_kernels"}}
IDS = np.arange(2049, 2061, dtype="int32").reshape(2, 6)[:, ::-1]


def test_without_the_rule_floats_are_rounded_and_integers_are_not():
    def on_integers(x):
        small, floats = x & 4095, (x & 4095).astype("float32")
        of_floats = floats.sum(1), floats.max(), jnp.sort(floats), lax.top_k(floats, 2)
        return (
            small.sum(1),
            small.cumsum(1),
            small.max(),
            (x.astype("int64") << 30).sum(),
            of_floats,
        )

    assert_exact(on_integers, IDS, **PLAIN)
    (total,) = run_narrowed(hlo_of(jnp.sum, values := np.float32([2049, 0])), values, **PLAIN)
    assert total == 2048


def test_a_view_as_float32_keeps_every_normal_number_and_every_kind():
    bits = np.random.default_rng(0).integers(2**32, size=20_000, dtype="uint32")
    bits[:7] = 0x3F800FFF, 0, 2**31, 0x7F800000, 0xFF800000, 0x7F800001, 0x00800001
    wanted = bits.view("float32")
    (got,) = run_narrowed(hlo_of(lambda x: x.view("float32"), bits), bits, backend="tenstorrent")
    is_subnormal = (bits & 0x7F800000 == 0) & (bits << 1 != 0)
    np.testing.assert_array_equal(got, np.where(is_subnormal, 0, wanted))
    assert (np.signbit(got) == np.signbit(wanted))[~np.isnan(wanted)].all()


def test_jax_s_long_sorts_take_no_memory_for_each_pair():
    keys = np.random.default_rng(0).normal(size=3000).astype("float32").round(2)
    keys[:3] = np.nan, -0.0, -np.inf

    def program(x):
        return jnp.argsort(x), jnp.lexsort((-x, x.round()))

    result = narrowed(hlo_of(program, keys), backend="tenstorrent")
    assert max(leaf.size for x in result.instructions() for leaf in x.shape.leaves()) < 3000**2 / 4
    assert_exact(lambda x: jnp.argsort(x), keys, backend="tenstorrent")


def test_a_long_loop_stays_a_loop():
    module = hlo_of(lambda x, ws: lax.scan(lambda y, w: (y @ w, None), x, ws)[0], *LAYERS)
    assert opcodes(narrowed(module, backend="tenstorrent")).count("dot") == 1


LAYERS = np.ones((2, 4), "float32"), np.ones((48, 4, 4), "float32")
A, VOLUME = noise(2, 5, 5), noise(1, 2, 3, 4, 5)


def definite(a):
    return a @ a.mT + torch.eye(5, device=a.device)


def gradient(function):
    return lambda x: torch.autograd.grad(function(x.requires_grad_()).square().sum(), x)


def qr_product(a):
    q, r = torch.qr(a)
    return q @ r, r.abs()


ROUNDED = {
    "sort": (lambda x: x.sort(), A),
    "topk": (lambda x: x.topk(2), A),
    "prod": (lambda x: x.prod(-1), A),
    "sum, cumsum and max": (lambda x: (x.sum(-1), x.cumsum(1), x.amax(), x.softmax(-1)), A),
    "layer norm backward": (gradient(lambda x: F.layer_norm(x, [5]) * x), A),
    "average pool": (lambda x: F.avg_pool2d(x, 2), VOLUME[0]),
    "average pool backward": (gradient(lambda x: F.avg_pool2d(x, 3, 1, 1)), VOLUME[0]),
    "conv3d": (lambda x: F.conv3d(x, x[:, :, :2, :2, :2]), VOLUME),
    "conv3d backward": (gradient(lambda x: F.conv3d(x, x[:, :, :2, :2, :2])), VOLUME),
    "tie in a bf16 pool": (gradient(lambda x: F.max_pool2d(x, 2)), VOLUME[0].sign().bfloat16()),
}
OTHERS = {
    "nearest": (lambda x: F.interpolate(x, scale_factor=2), VOLUME[0]),
    "bilinear": (lambda x: F.interpolate(x, (7, 9), mode="bilinear"), VOLUME[0]),
    "bilinear backward": (
        gradient(lambda x: F.interpolate(x, (3, 12), mode="bilinear")),
        VOLUME[0],
    ),
    "cholesky": (lambda a: torch.cholesky(definite(a)), A),
    "triangular solve": (lambda a: torch.triangular_solve(a, definite(a)).solution, A),
    "inverse": (lambda a: definite(a).inverse(), A),
    "qr": (qr_product, A),
    "eigh": (lambda a: torch.linalg.eigh(definite(a)).eigenvalues, A),
}


def outcome(name, device):
    program, x = (ROUNDED | OTHERS)[name]
    return support.to_cpu(program(x.clone().to(device)))


@pytest.mark.filterwarnings("ignore:torch..* is deprecated")
@pytest.mark.parametrize("name", ROUNDED | OTHERS)
def test_by_default_it_is_pytorch_s_result(name):
    got = support.in_process(outcome, name, "xla", **TENSTORRENT)
    assert_same(got, outcome(name, "cpu"), rtol=2e-5, atol=2e-5)


@pytest.mark.parametrize("name", ROUNDED)
def test_the_rehearsal_shows_the_fault_without_the_rule(name):
    plain = TENSTORRENT | {"XLA_EXT_DISABLE": "exact_kernels"}
    with pytest.raises(AssertionError, match=r"not (close|equal)"):
        assert_same(
            support.in_process(outcome, name, "xla", **plain),
            outcome(name, "cpu"),
            rtol=2e-5,
            atol=2e-5,
        )


def svd_parts(device):
    u, values, vh = torch.linalg.svd(A[:, :2].to(device), full_matrices=False)
    return support.to_cpu([values, u * values[:, None] @ vh, vh @ vh.mT])


def test_an_svd_needs_no_loop_of_unknown_length():
    got = support.in_process(svd_parts, "xla", **TENSTORRENT | {"XLA_EXT_BACKEND": "neuron"})
    assert_same(got, svd_parts("cpu"), rtol=2e-5, atol=2e-5)


@pytest.mark.parametrize("length", [1, 2, 12, 64])
def test_fourier_transforms(length):
    def program(x):
        results = jnp.fft.rfft(x), jnp.fft.ifft2(x * 1j), jnp.fft.irfft(x, length)
        return [part for y in results for part in (y.real, y.imag)]

    x = noise(3, length).numpy()
    module = hlo_of(program, x)
    for got, wanted in zip(run_narrowed(module, x, backend="tenstorrent"), program(x), strict=True):
        np.testing.assert_allclose(got, wanted, atol=2e-5)
    with pytest.raises(LoweringError, match="lacks a Fourier transform"):
        narrowed(module, backend="tenstorrent", disable={"fft"})
