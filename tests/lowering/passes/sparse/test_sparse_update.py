"""sparse_update and compact_gradient: the same results as the dense form, without its memory."""

import re
from pathlib import Path

import pytest
import torch
import torch.nn.functional as F
import torch_xla
from hypothesis import given
from hypothesis import strategies as st

import xla_ext
from tests import support
from tests.support import assert_same, ramp

ROWS, WIDTH = 212, 4
IDS = torch.tensor([[7, 211, 7], [0, 7, 100]])


def tied(weight, ids):
    return F.embedding(ids, weight) @ weight.T


LOOKUPS = {
    "embedding": lambda w, i: F.embedding(i, w, padding_idx=100),
    "embedding_bag": lambda w, i: F.embedding_bag(i, w, mode="mean"),
    "embedding_bag max": lambda w, i: F.embedding_bag(i, w, mode="max"),
    "index": lambda w, i: w[i - ROWS],
    "index_select": lambda w, i: w.index_select(0, i[0]),
    "several": lambda w, i: F.embedding(i, w) * w[i.flip(0)] - w.index_select(0, i[1]),
    "tied": tied,
}


def train(
    name, device, dtype=torch.float32, batches=1, keep_gradient=False, shard=False, **options
):
    """The weights after two steps, and the last loss."""
    weight = (ramp(ROWS, WIDTH, dtype=dtype) / 32).to(device).requires_grad_()
    if shard:
        import torch_xla.distributed.spmd as xs

        xs.mark_sharding(weight, xs.Mesh(range(4), (4,), ("rows",)), ("rows", None))
    optimizer = options.pop("optimizer", torch.optim.SGD)([weight], lr=2**-6, **options)
    for _ in range(2):
        optimizer.zero_grad()
        for batch in range(batches):
            loss = LOOKUPS[name](weight, IDS.roll(batch).to(device)).square().mean()
            loss.backward()
        optimizer.step()
        if not keep_gradient:
            optimizer.zero_grad()
        loss = loss.detach()
        torch_xla.sync()
    return support.to_cpu((weight, loss))


def observed(name, options):
    """The results; how many table-sized arrays of zeros were built; what the report says."""
    xla_ext.report(clear=True)
    with support.compiled_programs() as programs:
        results = train(name, "xla", **options)
    zeros = len(re.findall(rf"f32\[{ROWS},{WIDTH}\]\S* scatter\(%broadcast", "".join(programs)))
    notes = {(row["action"], row["detail"]) for row in xla_ext.report()["events"]}
    return results, zeros, {note for note in notes if "sparse_update" in note[1]}


APPLIED = {("optimised", "sparse_update")}


@pytest.mark.parametrize("name", LOOKUPS)
@pytest.mark.parametrize(
    "options", [{}, {"batches": 2, "maximize": True}], ids=["sgd", "accumulated"]
)
def test_plain_sgd_builds_no_dense_gradient(device, name, options):
    results, zeros, notes = observed(name, options)
    assert_same(results, train(name, "cpu", **options))
    assert (zeros, notes) == (0, APPLIED)


@pytest.mark.parametrize(
    ("options", "reason"),
    [
        ({"momentum": 0.9}, "momentum"),
        ({"weight_decay": 0.5}, "weight decay"),
        ({"keep_gradient": True, "batches": 2}, "past the sync"),
        ({"optimizer": torch.optim.Adam}, "as in Adam"),
    ],
)
def test_it_does_not_apply_where_the_gradient_is_needed_and_says_why(device, options, reason):
    results, zeros, notes = observed("embedding", dict(options))
    assert_same(results, train("embedding", "cpu", **options))
    assert zeros
    assert any(action == "not optimised" and reason in detail for action, detail in notes)


@pytest.mark.parametrize(
    ("settings", "options"),
    [
        ({"XLA_EXT_ENABLE": "sparse_update"}, {}),
        ({"XLA_EXT_DOWNCAST": "1", **support.SPMD}, {"shard": True}),
    ],
    ids=["without downcast", "sharded"],
)
def test_other_settings(settings, options):
    results, zeros, notes = support.in_new_process(observed, "several", options, **settings)
    assert_same(results, train("several", "cpu"))
    assert (zeros, notes) == (0, APPLIED)


def test_it_is_off_where_the_scatter_is_bf16_only():
    from xla_ext._runtime.configuration import configure
    from xla_ext._runtime.settings import Settings

    assert configure(Settings(), "NEURON").rules["sparse_update"]
    assert not configure(Settings(), "TT").rules["sparse_update"]


@pytest.mark.parametrize(("dtype", "rate"), [(torch.bfloat16, 2**-12), (torch.float32, 2**-28)])
def test_repeats_too_small_to_move_a_weight_alone_do_so_together(device, dtype, rate):
    weight = torch.ones(5000, 2, dtype=dtype).to(device).requires_grad_()
    optimizer = torch.optim.SGD([weight], lr=rate)
    xla_ext.report(clear=True)
    F.embedding(torch.tensor([4999] * 1024 + [3]).to(device), weight).sum().backward()
    optimizer.step()
    optimizer.zero_grad()
    assert weight[[4999, 3, 4], 0].tolist() == [1 - 1024 * rate, 1, 1]
    assert any(row["detail"] == "sparse_update" for row in xla_ext.report()["events"])


NAN, INF = float("nan"), float("inf")
# Each with the table's dtype, and gives what is read.
UPDATES = {
    "a cast": ("float32", lambda w, g: w + g.bfloat16().float()),
    "factors in order": ("float32", lambda w, g: w + g * 1e-30 * 1e25 * 1e25 * 1e-20),
    "an overflow on the way": ("float32", lambda w, g: w + g * 1e25 * 1e25 * 1e-20),
    "an overflow of float16": ("float16", lambda w, g: w + g * 60_000 * 4 * 1e-4),
    "float16 on the way": ("float32", lambda w, g: w + (g * 1e5).half().float()),
    "a wider gradient": ("bfloat16", lambda w, g: (w + g.float() * 0.37).bfloat16()),
    "a NaN setting": ("float32", lambda w, g: w.add(g, alpha=NAN)),
    "an infinite setting": ("float32", lambda w, g: w - g * INF),
    "a computed NaN": ("float32", lambda w, g: w + g * (-w[0, 0].abs()).sqrt()),
    "a zero divisor": ("bfloat16", lambda w, g: w + g / 0.0),
    "a zero over zero": ("float32", lambda w, g: w + g / (w.abs().floor() + g * g).sqrt()),
    "clipping by value": ("float32", lambda w, g: w - g.clamp(-1.5, 1.5)),
    "a bound that excludes zero": ("float32", lambda w, g: w - g.clamp(0.5, 1.5) * w),
    "nan_to_num": ("float32", lambda w, g: w - (g * INF).nan_to_num(0, 7, -7)),
    "clipping by norm": ("float32", lambda w, g: w - g / g.abs().max() / g.abs().sum()),
    "a mean for each row": ("float32", lambda w, g: w - g / (g.square().mean(1, True) + 1)),
    "a skipped step": ("float32", lambda w, g: torch.where(g.isfinite().all(), w - g, w)),
    "twice": ("float32", lambda w, g: w - g * 0.5 + g * w),
    "some rows of it": ("float32", lambda w, g: (g * 3)[IDS.to(g.device) // 2 * 2 + 1]),
    "a count": ("float32", lambda w, g: ((g + 1) > 0).sum(0)),
}


def updated(name):
    """The result, and whether the dense gradient was left unbuilt."""
    dtype, update = UPDATES[name]
    weight = (ramp(ROWS, WIDTH) / 8).to(getattr(torch, dtype)).to("xla").requires_grad_()
    grad = (ramp(2, 3, WIDTH) / 9.1).to(weight.dtype).to("xla")
    xla_ext.report(clear=True)
    (gradient,) = torch.autograd.grad(F.embedding(IDS.to("xla"), weight), weight, grad)
    result = update(weight.detach(), gradient).cpu()
    return result, any(row["detail"] == "sparse_update" for row in xla_ext.report()["events"])


@pytest.mark.parametrize("name", UPDATES)
def test_an_update_of_the_rows_gives_what_the_dense_one_does(name):
    settings = {"XLA_EXT_DOWNCAST": "1", "XLA_EXT_DISABLE": "sparse_update"}
    (result, is_sparse), (dense, _) = updated(name), support.in_process(updated, name, **settings)
    assert is_sparse
    assert_same(result, dense, rtol=3e-7, atol=0)


def step_that_also_reads_the_table():
    weight = torch.zeros(3001, 8).to("xla").requires_grad_()
    optimizer = torch.optim.SGD([weight], lr=0.5)
    found = F.embedding(IDS.to("xla"), weight)
    found.sum().backward()
    optimizer.step()
    optimizer.zero_grad()
    torch_xla.sync()
    paths = support.dump_folder().glob("*cpu_after_optimizations.txt")
    return "".join(map(Path.read_text, paths)), found.abs().sum().item(), weight[7, 0].item()


def test_the_table_is_not_copied_although_the_step_also_reads_it():
    compiled, *values = support.in_process(
        step_that_also_reads_the_table, XLA_EXT_DOWNCAST="1", USUAL_CODEGEN="1"
    )
    assert re.search(r"f32\[3001,8\]\S* scatter", compiled)
    assert not re.search(r"f32\[3001,8\]\S* copy", compiled)
    assert values == [0, -1.5]


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_a_large_low_precision_gradient_needs_no_f32_table(device, dtype):
    ids = torch.tensor([1999] * 1200 + [0, 5, 0], dtype=torch.int32).to(device)
    with support.compiled_programs() as programs:
        ones = torch.ones(1203, 3, dtype=dtype).to(device)
        gradient = xla_ext.ops.embedding_dense_backward(ones, ids, 2000, padding_idx=5).cpu()
    assert "f32[2000,3]" not in programs[0]
    expected = torch.zeros(2000, 3, dtype=dtype)
    expected[0], expected[1999] = 2, 1200
    assert_same(gradient, expected)


def test_a_complex_table_may_be_read_and_written_in_the_same_step(device):
    weight = torch.zeros(9, 2).to(device).requires_grad_()
    other, ids = torch.full((9, 2), 1j).to(device), torch.tensor([1]).to(device)
    optimizer = torch.optim.SGD([weight], lr=0.5)
    F.embedding(ids, weight).sum().backward()
    optimizer.step()
    optimizer.zero_grad()
    other.index_add_(0, ids, other[ids])
    torch_xla.sync()
    assert (weight[1, 0].item(), other[1, 0].item()) == (-0.5, 2j)


@given(st.lists(st.integers(-1, 40) | st.integers(0, 2), min_size=1, max_size=12))
def test_sums_are_those_of_the_dense_form_for_any_repeats(ids):
    """-1 stands for padding. Twelve ids keep it to one program."""
    ids = torch.tensor((ids * 12)[:12]) % 200
    grad = torch.rand(12, 3, generator=torch.Generator().manual_seed(0))
    weight = torch.zeros(200, 3).to("xla").requires_grad_()
    optimizer = torch.optim.SGD([weight], lr=0.5)
    F.embedding(ids.to("xla"), weight, padding_idx=199).backward(grad.to("xla"))
    optimizer.step()
    optimizer.zero_grad()
    torch_xla.sync()
    dense = torch.ops.aten.embedding_dense_backward(grad, ids, 200, 199, False)
    assert_same(weight, dense * -0.5, rtol=0, atol=0)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=str)
def test_large_lookups_that_share_rows_are_summed_together(device, dtype):
    def step(device, dtype):
        weight = torch.ones(9000, 128, dtype=dtype).to(device).requires_grad_()
        optimizer = torch.optim.SGD([weight], lr=2**-10)
        for count in (1100, 2500):
            ids = torch.arange(count) ** 2 % 9000
            F.embedding(ids.to(device), weight).backward(ramp(count, 128, dtype=dtype).to(device))
        optimizer.step()
        optimizer.zero_grad()
        torch_xla.sync()
        return weight

    with support.compiled_programs() as programs:
        result = step(device, dtype)
    assert not re.search(r"f32\[9000,128\]\S* scatter\(%broadcast", programs[0])
    ulp = torch.finfo(dtype).eps if dtype.itemsize < 4 else 0
    assert_same(result, step("cpu", torch.float32).to(dtype), rtol=ulp, atol=0)
