"""Unmodified f32 models under each profile, rehearsed and through a vendor's plugin."""

import itertools
import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import torch
import torch.nn.functional as F
import torch_xla

import xla_ext
from tests import support, xla_dump
from tests.support import assert_same, ramp
from tests.xla_ext.frontends.torch import test_exact_or_refused
from xla_ext._verify import compare, references
from xla_ext._verify.cases import CASES

TENSTORRENT = {"XLA_EXT_BACKEND": "tenstorrent", "XLA_STABLEHLO_COMPILE": "1"}
PLAIN_CASTS = TENSTORRENT | {"XLA_EXT_DISABLE": "exact_kernels"}
BF16_ROUNDING = 2**-8


def on_tenstorrent(job, *arguments):
    return support.in_process(job, *arguments, **TENSTORRENT)


def with_plain_casts(job, *arguments):
    return support.in_process(job, *arguments, **PLAIN_CASTS)


def noise(*shape, seed=0):
    return torch.randn(shape, generator=torch.Generator().manual_seed(seed))


def rounded(x):
    return x.bfloat16().float()


def forward_and_backward(function, *arguments):
    """The result, the gradients, and the program that the backend got."""
    with support.compiled_programs() as programs:
        moved = [x.to("xla").requires_grad_(x.is_floating_point()) for x in arguments]
        result = function(*moved)
        floats = [x for x in moved if x.requires_grad]
        grads = torch.autograd.grad(result, floats, noise(*result.shape, seed=9).to("xla"))
        torch_xla.sync()
    assert not xla_dump.wide_instructions(*programs)
    return support.to_cpu(result), support.to_cpu(grads), "\n".join(programs)


def in_jax(function, *arguments):
    arrays = [jnp.asarray(x.numpy()) for x in arguments]
    count = sum(x.is_floating_point() for x in arguments)
    result, pull_back = jax.vjp(lambda *floats: function(*floats, *arrays[count:]), *arrays[:count])
    grads = pull_back(jnp.asarray(noise(*result.shape, seed=9).numpy()))
    return torch.tensor(np.asarray(result)), tuple(torch.tensor(np.asarray(g)) for g in grads)


def embed(table, ids):
    return F.embedding(ids, table, padding_idx=3)


def test_embedding_runs_in_bf16_on_u32_ids_in_the_form_that_the_backend_knows():
    table, ids = noise(50, 8), torch.tensor([[7, 3, 7], [49, 0, 7]])
    result, (grad,), program = with_plain_casts(forward_and_backward, embed, table, ids)
    expected, (expected_grad,) = in_jax(lambda w, i: references.embedding(w, i, 3), table, ids)
    assert_same((result, grad), (rounded(expected), rounded(expected_grad)), rtol=0, atol=0)
    types = dict(re.findall(r"(%\S+) = (\w+)\[", program))
    (gather,) = re.findall(r"= bf16\[2,3,8\]\S* gather\((%\S+), (%\S+)\)", program)
    form = r"inserted_window_dims=\{0\}, scatter_dims_to_operand_dims=\{0\}"
    (scatter,) = re.findall(
        rf"= bf16\[50,8\]\S* scatter\((%\S+), (%\S+), (%\S+)\).*{form}", program
    )
    assert [types[name] for name in gather + scatter] == ["bf16", "u32", "bf16", "u32", "bf16"]


def frequent_gradient():
    ids = torch.tensor([1] * 1200 + [0, 2, 0])[torch.randperm(1203)]
    weight = torch.zeros(3, 2).to("xla").requires_grad_()
    F.embedding(ids.to("xla"), weight).sum().backward()
    return weight.grad[:, 0].tolist()


def test_frequent_ids_keep_their_gradient_by_a_named_rule():
    assert on_tenstorrent(frequent_gradient) == with_plain_casts(frequent_gradient) == [2, 1200, 1]
    without = support.in_new_process(
        frequent_gradient, XLA_EXT_DISABLE="exact_kernels,frequent_ids", **TENSTORRENT
    )
    assert without == [2, 256, 1]


def truths(device, dtype):
    x = torch.tensor([[0, 0, 0, 0], [2, -2, 1, 3], [0, 1, 0, 0]]).to(dtype).to(device)
    with support.compiled_programs() as programs:
        results = torch.cat([x.all(1), x.any(1), x.all(0), x.any()[None], x[:, :0].all(1)]).tolist()
    return results, "".join(programs)


@pytest.mark.parametrize("dtype", [torch.bool, torch.int32, torch.int64, torch.float32], ids=str)
def test_all_and_any_stay_one_reduction_each(dtype):
    results, program = on_tenstorrent(truths, "xla", dtype)
    assert results == truths("cpu", dtype)[0]
    assert program.count(" reduce(") >= 4


def not_ours_to_round(device):
    x, ids = (noise(5, 3) + 1000).to(device), torch.tensor([4, 0, 4]).to(device)
    integers = torch.tensor([[1237, 50021], [777, 128003], [2**24 + 1, 5]]).to(device)
    rows = ids % 3
    return support.to_cpu(
        [
            x.index_select(0, ids),
            x.index_add(0, ids, x[:3]),
            x.view(1, 1, 5, 3).cummax(2).values,
            F.embedding(rows, integers),
            integers.index_add(0, rows, integers),
            integers.gather(0, rows[:, None]),
            integers @ torch.tensor([[3], [-7]]).to(device),
            F.max_pool2d(integers[None, None], 2),
        ]
    )


@pytest.mark.parametrize(
    "settings", [TENSTORRENT, {"XLA_EXT_BACKEND": "neuron"}], ids=["tt", "neuron"]
)
def test_other_ops_and_integers_are_not_rounded(settings):
    result = support.in_process(not_ours_to_round, "xla", **settings)
    assert_same(result, not_ours_to_round("cpu"), rtol=0, atol=0)


def pool(x):
    return F.max_pool2d(x, 3, 2, 1)


def pool_indices(x):
    return F.max_pool2d(x.to("xla"), 2, return_indices=True)[1].cpu()


def test_max_pool_runs_in_bf16_with_its_backward_and_indices():
    x = noise(2, 3, 8, 8)
    result, (grad,), program = with_plain_casts(forward_and_backward, pool, x)
    window = (1, 1, 3, 3), (1, 1, 2, 2), ((0, 0), (0, 0), (1, 1), (1, 1))
    expected, (expected_grad,) = in_jax(
        lambda x: jax.lax.reduce_window(x, -jnp.inf, jax.lax.max, *window), rounded(x)
    )
    assert_same(result, expected, rtol=BF16_ROUNDING, atol=0)
    assert_same(grad, expected_grad, rtol=4 * BF16_ROUNDING, atol=4 * BF16_ROUNDING)
    assert set(re.findall(r"= (\w+)\[.* (?:reduce-window|select-and-scatter)\(", program)) == {
        "bf16"
    }
    distinct = ramp(1, 2, 4, 4)
    for run, x in ((with_plain_casts, distinct), (on_tenstorrent, distinct / 2**12 + 1)):
        assert_same(run(pool_indices, x), F.max_pool2d(x, 2, return_indices=True)[1])


def rms_norm(x, weight):
    from transformers.models.llama.modeling_llama import LlamaRMSNorm

    return torch.func.functional_call(LlamaRMSNorm(3200), {"weight": weight}, x)


def softmax(x):
    return x.softmax(-1)


LLAMA_OPS = {
    "rms_norm": (
        rms_norm,
        lambda x, w: w * x / jnp.sqrt((x * x).mean(-1, keepdims=True) + 1e-6),
        [(4, 3200), (3200,)],
    ),
    "softmax": (softmax, jax.nn.softmax, [(4, 32000)]),
    "silu": (F.silu, jax.nn.silu, [(4, 8640)]),
    "up projection": (F.linear, lambda x, w: x @ w.T, [(4, 3200), (8640, 3200)]),
    "down projection": (F.linear, lambda x, w: x @ w.T, [(4, 8640), (3200, 8640)]),
    "head": (F.linear, lambda x, w: x @ w.T, [(4, 3200), (32000, 3200)]),
    "embedding": (embed, lambda w, i: references.embedding(w, i, 3), [(32000, 3200)]),
}


@pytest.mark.parametrize("name", LLAMA_OPS)
@pytest.mark.slow
def test_llama_ops_at_real_sizes(name):
    function, reference, shapes = LLAMA_OPS[name]
    arguments = [noise(*shape, seed=n) for n, shape in enumerate(shapes)]
    arguments += [torch.tensor([[31999, 5, 5, 3, 0]])] * (name == "embedding")
    result, grads, _ = on_tenstorrent(forward_and_backward, function, *arguments)
    expected, expected_grads = in_jax(reference, *arguments)
    for got, wanted in zip((result, *grads), (expected, *expected_grads), strict=True):
        assert (got - wanted).abs().max() <= 1e-5 * wanted.abs().max()


def mean_over(dims, keepdim):
    return forward_and_backward(lambda x: x.mean(dims, keepdim=keepdim), noise(2, 3, 5))


@pytest.mark.parametrize("keepdim", [False, True])
@pytest.mark.parametrize(
    "dims", [None, 0, 1, 2, -1, -2, -3, (0, 1), (0, -1), (1, 2), (0, 1, 2)], ids=str
)
def test_backward_of_mean_multiplies_operands_of_one_shape(dims, keepdim):
    *results, program = on_tenstorrent(mean_over, dims, keepdim)
    assert_same(tuple(results), in_jax(lambda x: x.mean(dims, keepdims=keepdim), noise(2, 3, 5)))
    shapes = dict(re.findall(r"(%\S+) = (\w+\[[\d,]*\])", program))
    # A negative dimension gives the same program as its positive twin, which may be cached.
    for result, a, b in re.findall(r"(%\S+) = \S+ (?:multiply|divide)\((%\S+), (%\S+)\)", program):
        assert shapes[result] == shapes[a] == shapes[b]


@pytest.mark.parametrize(
    "name", ["hash", "sentinels", "wide sum", "product", "negative id", "bad label"]
)
def test_downcast_and_checks_through_stablehlo(name):
    function, values, error = test_exact_or_refused.PROGRAMS[name]
    result = on_tenstorrent(test_exact_or_refused.outcome, name, "lazy")
    if error:
        assert error in result
    else:
        assert_same(result, function(torch.tensor(values)))


def test_spmd_through_stablehlo():
    from tests.xla_ext.runtime.test_buffers import sharded_arithmetic

    *results, sharding = support.in_new_process(sharded_arithmetic, **TENSTORRENT, **support.SPMD)
    ids = torch.arange(16).reshape(8, 2)
    assert_same(results, [ids * 2654435761 % 4096, (ids << 40).sum()])
    assert sharding.startswith("{devices=[4,1]")


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        (
            {"XLA_EXT_DISABLE": "embedding_backward_bf16"},
            "reject embedding_backward with f32 .*rule embedding_backward_bf16",
        ),
        ({"XLA_EXT_DOWNCAST": "0"}, r"reject s64\[.*no 64-bit types"),
    ],
)
def test_rehearsal_rejects_on_the_device(settings, message):
    with pytest.raises(RuntimeError, match=message):
        support.in_new_process(frequent_gradient, XLA_EXT_BACKEND="tenstorrent", **settings)


VENDOR_SCRIPT = """
    import importlib.metadata, os, sys
    import torch, torch_xla, xla_ext
    from torch_xla._internal.neuron import NeuronPlugin
    from torch_xla.experimental import plugins

    name = sys.argv[1]

    class Vendor(NeuronPlugin if name == "NEURON" else plugins.DevicePlugin):
        def library_path(self):
            wheel = importlib.metadata.distribution("xla-cpu-pjrt")
            return str(wheel.locate_file("xla_plugins/xla_cpu_pjrt/xla_cpu_pjrt.so"))

        def client_create_options(self):
            return {"cpu_device_count": 2}

        def configure_multiprocess(self, rank, count):
            os.environ["CONFIGURED"] = f"{rank}/{count}"
            super().configure_multiprocess(rank, count)

    plugins.register_plugin(name, Vendor())
    torch_xla.runtime.set_device_type(name)

    def train(index):
        import torch_xla.core.xla_model as xm

        device = torch_xla.device()
        start = torch.full((4, 1), 1.001)
        table = torch.nn.Embedding.from_pretrained(start, freeze=False).to(device)
        optimizer = torch.optim.SGD(table.parameters(), lr=0.25)
        ids = torch.tensor([index, 3]).to(device)
        for _ in range(2):
            table(ids).sum().backward()
            xm.optimizer_step(optimizer)
            optimizer.zero_grad()
            torch_xla.sync()
        total = xm.all_reduce("sum", ids + 2**24 + 1).tolist()
        seen = table(ids)[1].item()
        if index == 0:
            print(os.environ["CONFIGURED"], xla_ext.status()["backend"], total, round(seen, 4))

    if __name__ == "__main__":
        torch_xla.launch(train)
"""


@pytest.mark.parametrize(
    ("name", "profile", "seen", "settings"),
    [("NEURON", "neuron", 0.501, {}), ("TT", "tenstorrent", 0.501, {"XLA_STABLEHLO_COMPILE": 1})],
)
def test_training_through_a_vendor_s_plugin(tmp_path, name, profile, seen, settings):
    # The plugin is the CPU's, whatever its name.
    settings = settings | {"XLA_EXT_ENABLE": "collective_channels", "XLA_THREAD_POOL_SIZE": 2}
    result = support.run_script(VENDOR_SCRIPT, name, XLA_FLAGS=xla_dump.flags(tmp_path), **settings)
    assert support.output_of(result) == f"0/1 {profile} {[2**25 + 3, 2**25 + 8]} {seen}"
    programs = xla_dump.take_programs(tmp_path)
    assert programs
    assert not xla_dump.wide_instructions(*programs)


FLOATS = [torch.float32, torch.bfloat16, torch.float16, torch.float8_e4m3fn, torch.float8_e5m2]


def mixed_gradients():
    ids = torch.tensor([[1] * 30, [2, 0] * 15], dtype=torch.int32).to("xla")
    grad = torch.full((2, 30, 2), 1.5)
    results = {
        (given, wanted): xla_ext.ops.embedding_dense_backward(
            grad.to(given).to("xla"), ids, 4, 0, out_dtype=wanted
        )
        for given, wanted in itertools.product(FLOATS, FLOATS)
    }
    torch_xla.sync()
    return {pair: (result.dtype, result.float()[:, 0].tolist()) for pair, result in results.items()}


@pytest.mark.parametrize("settings", [{"XLA_EXT_DOWNCAST": "0"}, TENSTORRENT], ids=["cpu", "tt"])
def test_gradient_and_output_dtypes_may_differ(settings):
    for (_, wanted), result in support.in_process(mixed_gradients, **settings).items():
        assert result == (wanted, torch.tensor([0, 45, 22.5, 0]).to(wanted).float().tolist())


def test_the_public_backward_under_compile_and_with_bad_input(device):
    grad, ids = torch.ones(3, 2).to(device), torch.tensor([1, 1, 0]).to(device)
    compiled = torch.compile(
        xla_ext.ops.embedding_dense_backward, backend="openxla", fullgraph=True
    )
    assert_same(compiled(grad, ids, 2, -1, True, torch.float16), torch.ones(2, 2).half())
    with pytest.raises(TypeError, match=r"out_dtype is torch\.int32"):
        xla_ext.ops.embedding_dense_backward(grad, ids, 2, out_dtype=torch.int32)
    with pytest.raises(RuntimeError, match="one row for each index"):
        xla_ext.ops.embedding_dense_backward(grad[:2], ids, 2)


def worst_error_of(name):
    (case,) = (case for case in CASES if str(case) == name)
    return compare.worst_error(compare.run_in_torch(case, "xla"), compare.run_in_jax(case))


@pytest.mark.slow
@pytest.mark.parametrize("backend", ["tenstorrent", "neuron"])
@pytest.mark.parametrize("name", [str(x) for x in CASES])
def test_each_op_is_exact_under_each_rehearsal(name, backend):
    settings = TENSTORRENT | {"XLA_EXT_BACKEND": backend}
    assert support.in_process(worst_error_of, name, **settings) < 1e-5


def gradient_of_constant_ids(device, make_ids):
    weight = torch.zeros(700, 2).to(device).requires_grad_()
    F.embedding(make_ids(torch.arange(600, device=device)), weight).sum().backward()
    return weight.grad.cpu()


def shifted(positions):
    return positions + 5


def folded_in_half(positions):
    return positions // 300


def wrapped_to_a_byte(positions):
    return (positions * 128).to(torch.uint8).long() + 5


@pytest.mark.parametrize("make_ids", [shifted, folded_in_half, wrapped_to_a_byte])
def test_only_ids_that_cannot_repeat_go_unsummed(make_ids):
    found = with_plain_casts(gradient_of_constant_ids, "xla", make_ids)
    assert_same(found, gradient_of_constant_ids("cpu", make_ids), rtol=0, atol=0)


def wide_values_written(device, rows):
    ids, values = torch.tensor([3, 1, 3, 0, 3]), torch.arange(1, 6) * (2**32 + 1)
    table = torch.full((rows,), -(2**40)).to(device)
    return table.index_put((ids.to(device),), values.to(device))[:5].tolist()


@pytest.mark.parametrize("rows", [5, 5000])
def test_of_equal_ids_one_writes_both_its_words(device, rows):
    expected = wide_values_written("cpu", rows)
    assert wide_values_written(device, rows) == expected
    assert on_tenstorrent(wide_values_written, "xla", rows) == expected


def instructions_for_a_hash(ids):
    with support.compiled_programs() as programs:
        found = (torch.tensor(ids).to("xla") * 2654435761 % 101).tolist()
    return found, programs[-1].count("\n")


def test_a_hash_is_shorter_until_an_id_is_negative():
    lengths = []
    for ids in ([2**31 - 1, 0, 77], [-(2**31), -1, 77]):
        found, length = on_tenstorrent(instructions_for_a_hash, ids)
        assert found == [x * 2654435761 % 101 for x in ids]
        lengths.append(length)
    assert lengths[0] < lengths[1]


def gradient_of_a_long_bf16_table(device):
    table = torch.zeros(70_000, 2, dtype=torch.bfloat16).to(device).requires_grad_()
    rows = F.embedding(torch.tensor([65_540, 4, 65_540, 69_999]).to(device), table)
    return support.to_cpu(torch.autograd.grad(rows, table, support.ramp(4, 2).to(rows)))


def test_ids_that_share_their_low_16_bits_are_summed_apart():
    found = on_tenstorrent(gradient_of_a_long_bf16_table, "xla")
    assert_same(found, gradient_of_a_long_bf16_table("cpu"), rtol=0, atol=0)


def quotients_in_turn(device, pairs):
    return [(torch.tensor([x, 5, 0, 9, 3]).to(device) // k).tolist() for x, k in pairs]


@pytest.mark.parametrize(
    "pairs",
    [
        [(2**62, 7), (-(2**62), 7)],
        [(2**32 - 1, 7), (2**32, 7), (-1, 7)],
        [(32338, 2**40), (32338, -2)],
    ],
    ids=["a dividend's sign", "a dividend's size", "a divisor's sign"],
)
def test_a_variant_for_wide_values_with_no_sign_takes_no_others(pairs):
    found = support.in_new_process(quotients_in_turn, "xla", pairs, **TENSTORRENT)
    assert found == quotients_in_turn("cpu", pairs)
