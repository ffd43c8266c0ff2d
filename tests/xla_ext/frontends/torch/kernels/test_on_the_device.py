"""Ops that torch_xla would send to the CPU, and layers that are built from them."""

import math
import random

import pytest
import torch
import torch.nn.functional as F
import torch_xla
from torch.nn.utils import rnn
from torch.utils._pytree import tree_leaves, tree_map_only
from torch_xla.debug import metrics

from tests import support
from tests.conformance import op_db
from tests.support import assert_same, ramp

pytestmark = pytest.mark.filterwarnings("ignore")

IN_OP_DB = """searchsorted bucketize repeat_interleave histc cumprod cummax cummin median nanmedian
    _segment_reduce.lengths _segment_reduce.offsets masked_scatter masked_select nonzero argwhere
    nonzero_static unique unique_consecutive bincount combinations gcd lcm tril_indices unfold
    nn.functional.unfold nn.functional.grid_sample nn.functional.interpolate.nearest
    nn.functional.interpolate.nearest-exact nn.functional.adaptive_max_pool2d
    nn.functional.adaptive_max_pool3d nn.functional.multi_margin_loss
    nn.functional.multilabel_margin_loss nn.functional.channel_shuffle
    nn.functional.pad.replicate_negative addmm addmv addbmm aminmax linalg.cross equal fmax fmin
    heaviside isposinf nansum signbit vdot amax amin sum erfc erfinv logsumexp repeat roll diagonal
    diagonal_scatter as_strided_scatter linspace clamp_max _chunk_cat linalg.inv_ex"""


def with_gradients(function, arguments, device):
    def moved(x):
        return x.detach().clone().to(device).requires_grad_(x.requires_grad)

    args, kwargs = tree_map_only(torch.Tensor, moved, arguments)
    kwargs = kwargs | {"device": device} if "device" in kwargs else kwargs
    leaves = [x for x in tree_leaves((args, kwargs)) if getattr(x, "requires_grad", False)]
    results = tree_leaves(function(*args, **kwargs))
    floats = [x for x in results if getattr(x, "requires_grad", False)]
    # PyTorch's segment_reduce shares a gradient among ties only if it is positive.
    weights = [ramp(*x.shape).abs().to(x.dtype).to(device) for x in floats]
    return [*results, *(torch.autograd.grad(floats, leaves, weights) if floats else ())]


def fallbacks():
    return set(support.fallbacks()) - {"aten::_local_scalar_dense"}


def assert_stays_and_agrees(function, *args, **kwargs):
    metrics.clear_counters()
    results = with_gradients(function, (args, kwargs), "xla")
    torch_xla.sync()
    assert not fallbacks()
    for got, wanted in zip(results, with_gradients(function, (args, kwargs), "cpu"), strict=True):
        is_float = torch.is_tensor(wanted) and wanted.is_floating_point()
        assert_same(got, wanted, **{"rtol": 1e-3, "atol": 1e-3} if is_float else {})


@pytest.mark.parametrize("count", [2, pytest.param(40, marks=pytest.mark.slow)])
@pytest.mark.parametrize("name", IN_OP_DB.split())
def test_samples(name, count):
    op = op_db.ops()[name]
    dtypes = {torch.int64} if name == "cumprod" else {torch.float32, torch.int64}
    for dtype in sorted(dtypes & op.supported_dtypes("cpu"), key=str):
        torch.manual_seed(0)
        needs_gradient = op.supports_autograd and dtype.is_floating_point
        samples = list(op.sample_inputs("cpu", dtype, requires_grad=needs_gradient))
        for sample in random.Random(0).sample(samples, min(count, len(samples))):
            assert_stays_and_agrees(op, sample.input, *sample.args, **sample.kwargs)


WIDE = torch.tensor([2**62, -3, 2**40 + 1, 2**40, -(2**63), 2**40 + 1, 6**20, 0])
NANS = torch.tensor([[1.0, math.nan, -0.0, 3.0, math.nan, 3.0], [2, 2, -math.inf, 0, math.inf, 2]])
SAMPLES = torch.tensor([[[0.1, 0.9, 0.5], [0.7, 0.3, 0.0]]])
EARLY_SLICES = slice(-9, None), slice(-5, 2), slice(-4, -1), slice(-9, 9, 2), slice(1, -9)
EDGES = {
    "wide search": (lambda x: torch.searchsorted(x.repeat(3).sort().values, x, right=True), WIDE),
    "wide cummax": (lambda x: (x.cummax(0), x.cummin(0)), WIDE),
    "wide cumprod": (lambda x: (x[1:] | 1).cumprod(0), WIDE),
    "wide unique": (lambda x: x.unique(return_inverse=True, return_counts=True), WIDE),
    "wide median": (lambda x: (x.median(0), x.mode(0)), WIDE),
    "wide gcd": (lambda x: torch.gcd(x[:, None] >> 1, x >> 1), WIDE),
    "wide select": (lambda x: (x.masked_select(x > 0), (x >> 40 << 40).nonzero()), WIDE),
    "NaN cummax": (lambda x: (x.cummax(1), x.cummin(1)), NANS),
    "NaN median": (lambda x: (x.median(1), x.nanmedian(1), x.nanmedian()), NANS),
    "tied median": (
        lambda x: [y.median(1) for y in (x, -x, x.half(), x.double(), x.to(torch.int8), x.byte())],
        torch.tensor([[0.0, -0.0, 5, 0, -0.0, 0, 0, 1], [127, 3, 3, 3, 0, 127, 3, 9]]),
    ),
    "extreme median": (
        lambda x, i: (x.median(1), i.median(1)),
        torch.tensor([[-math.inf, -math.inf, 1], [math.inf, 3e38, math.inf], [-2, -1e-30, -3]]),
        torch.tensor([[-(2**31), 0, -(2**31)], [2**31 - 1] * 3, [-1, 0, -2]], dtype=torch.int32),
    ),
    "NaN bucketize": (lambda x: torch.bucketize(x, torch.arange(40.0).to(x.device)), NANS),
    "NaN histc": (lambda x: x.histc(3, 0, 3), NANS),
    "NaN segments": (
        lambda x, n: torch.segment_reduce(x.flatten(), "max", lengths=n),
        *(NANS, torch.tensor([1, 3, 0, 8])),
    ),
    "bool": (lambda x: (x.cummax(0), x.unique(), x.cumprod(0), x.nonzero()), WIDE > 0),
    "bicubic": (
        lambda x, grid: F.grid_sample(x, grid, "bicubic", "reflection", False),
        *(ramp(1, 2, 4, 5).requires_grad_(), (ramp(1, 3, 3, 2) / 13).requires_grad_()),
    ),
    "fractional pools": (
        lambda x, u: (
            F.fractional_max_pool2d(x[:, :, 0], 2, (3, 4), None, True, u[..., :2]),
            F.fractional_max_pool3d(x, 2, (2, 3, 4), None, True, u),
        ),
        *(ramp(1, 2, 4, 5, 7).requires_grad_(), SAMPLES),
    ),
    "divisor": (lambda x: F.avg_pool2d(x, 3, 2, 1, True, False, 2), ramp(1, 2, 6, 7).long()),
    "fill_diagonal_": (lambda x: (x * 2).fill_diagonal_(0), ramp(4, 4).requires_grad_()),
    "strides with gaps": (
        lambda x: x.as_strided_scatter(-x[:2, :2], (2, 2), (4, 1), 1),
        ramp(4, 4),
    ),
    "remainder of a number": (lambda x: (2**50 % (x[:4] >> 1), 2.5 % x[1:2]), WIDE),
    "elu": (
        lambda x: (F.elu(x, 0.8), F.elu_(x * 2), F.celu(x, 2.0), F.selu(x)),
        (ramp(9) / 9).requires_grad_(),
    ),
    "small integers": (
        lambda x: (x.trace(), x.byte().isneginf(), x.lcm(x.T + 3)),
        torch.tensor([[100, -1], [0, 120]], dtype=torch.int8),
    ),
    "bools as floats": (lambda x: (x.isneginf(), x.isnan(), x.asin()), WIDE > 0),
    "long exponents": (
        lambda n: [
            torch.tensor([[0], [2], [31], [-1]]).to(n.device, dtype) ** n.to(dtype)
            for dtype in (torch.int32, torch.int16, torch.int8, torch.uint8)
        ],
        torch.tensor([0, 5, 63, 64, 65, 127]),
    ),
    "slices from before the start": (
        lambda x: [(x[:, each] * 2, (x * 1)[:, each].add_(1)._base) for each in EARLY_SLICES],
        ramp(2, 4).requires_grad_(),
    ),
    "clamp by numbers": (
        lambda n: (1 / n.clamp(min=1e-9), n.clamp(1, 2.5), n.clamp_max(2.5), (n > 0).clamp_min(3)),
        torch.tensor([0, 2, 7]),
    ),
    "clamp by tensors": (
        lambda n, x: (
            *(n.clamp_min(x[0]), n.int().clamp_max(n - 2**33), x.half().clamp_min(x + 1)),
            *(n.clamp(x[0], n), x.bfloat16().clamp(x[0]), (n > 0).clamp(n[1])),
        ),
        *(torch.tensor([0, 2, 7]), torch.tensor([2.5, 1, 4], requires_grad=True)),
    ),
    "signed and unsigned bytes": (
        lambda a, b: (a.maximum(b), a.minimum(b), a ** b.abs(), a | b),
        *(torch.tensor([200, 3], dtype=torch.uint8), torch.tensor([-2, 9], dtype=torch.int8)),
    ),
    "mean of integers": (
        lambda n: (n.mean(dtype=torch.float32), (n > 0).mean(1, True, dtype=torch.float32)),
        ramp(2, 4, dtype=torch.int64),
    ),
    "threshold of integers": (
        lambda n: (F.threshold(n, 2**24 + 1, 2**53 + 1), F.threshold(n.int(), -2.5, 7)),
        torch.tensor([-2, 2**24 + 1, 2**24 + 2]),
    ),
    "roll of nothing": (lambda x: x.roll(1, 0), ramp(0, 2)),
    "tied amax": (lambda x: x.amax(), torch.tensor([3.0, 1, 3], requires_grad=True)),
    "out": (
        lambda x: (
            torch.searchsorted(x, x, out=x.long()),
            torch.cummin(x, 0, out=(x * 0, x.long())),
            torch.nonzero(x, out=x.long()[:0] + 0),
            torch.masked_select(x, x > 1, out=x[:0] + 0),
            x.long().cumprod_(0),
        ),
        torch.arange(1.0, 5),
    ),
}


@pytest.mark.parametrize("name", EDGES)
def test_edges(name):
    assert_stays_and_agrees(*EDGES[name])


@pytest.mark.parametrize("source", ["uint8", "bfloat16", "float32", "int64", "complex64"])
def test_a_view_has_the_same_bytes(device, source):
    x = (ramp(2, 8) * 4).to(getattr(torch, source))
    targets = torch.int8, torch.int16, torch.uint32, torch.int32, torch.int64, x.dtype
    metrics.clear_counters()
    views = [x.to(device).view(target) for target in targets]
    again = [view.view(x.dtype) for view in views]
    torch_xla.sync()
    assert not fallbacks()
    assert_same([views, again], [[x.view(each) for each in targets], [x] * len(targets)])


def test_a_write_through_a_view_reaches_its_base(device):
    x = ramp(4).to(device)
    x.view(torch.int32).bitwise_and_(2**31 - 1)
    assert_same(x, ramp(4).abs())


@pytest.mark.parametrize("has_generator", [False, True])
def test_draws_without_replacement_have_the_right_odds(device, has_generator):
    weights, rows = torch.tensor([5.0, 0, 1, 2]), 20_000
    torch_xla.manual_seed(1)
    generator = torch.Generator().manual_seed(1) if has_generator else None
    metrics.clear_counters()
    picks = torch.multinomial(weights.repeat(rows, 1).to(device), 2, generator=generator).cpu()
    assert not fallbacks()
    seen = torch.bincount(picks[:, 0] * 4 + picks[:, 1], minlength=16).view(4, 4) / rows
    odds = (weights[:, None] / 8 * weights / (8 - weights[:, None])).fill_diagonal_(0)
    assert_same(seen, odds, rtol=0, atol=0.015)
    assert not seen[odds == 0].any()


BAD_DATA = {
    "sum to the output_size of 5. The value is 6": lambda i: i.repeat_interleave(i, output_size=5),
    "0 or more, and sum to the output_size of 2. The value is -1": lambda i: i.repeat_interleave(
        i - 1, output_size=2
    ),
    "can not be negative": lambda i: i.repeat_interleave(i - 1),
    "non-negative": lambda i: (i - 1).bincount(),
    "source has 2 elements.* The value is 3": lambda i: i.masked_scatter(i > 0, i[:2]),
    "sum to the data's 4": lambda i: torch.segment_reduce(i.float(), "sum", lengths=i),
    "offsets must rise": lambda i: torch.segment_reduce(i.float(), "sum", offsets=i),
    "every weight must be finite": lambda i: (i - 1.0).multinomial(2),
    "greatest weight must be above 0": lambda i: (i * 0.0).multinomial(2),
    "index out of range: searchsorted": lambda i: torch.searchsorted(i, i, sorter=i + 1),
    "it must be finite": lambda i: (1 / i).histc(3),
}


@pytest.mark.parametrize("message", BAD_DATA)
def test_bad_data_raises(device, message):
    with pytest.raises(RuntimeError, match=message):
        BAD_DATA[message](torch.tensor([2, 0, 3, 1]).to(device)).cpu()


BAD_CALLS = {
    "boundaries": lambda x: torch.searchsorted(x, x[:2]),
    "side": lambda x: torch.searchsorted(x, x, side="middle"),
    "matrix of buckets": lambda x: torch.bucketize(x, x),
    "float repeats": lambda x: x.repeat_interleave(x[:, 0], 0),
    "float bincount": lambda x: x[0].bincount(),
    "bins": lambda x: x.histc(0),
    "cummax dim": lambda x: x.cummax(2),
    "empty median": lambda x: x[:0].median(0),
    "no lengths": lambda x: torch.segment_reduce(x, "sum"),
    "too many draws": lambda x: x.abs().multinomial(4),
    "odd view": lambda x: x.view(torch.int64),
    "large window": lambda x: F.unfold(x[None], 5),
    "columns": lambda x: F.fold(x, (5, 5), 2),
    "grid": lambda x: F.grid_sample(x[None, None], x[None, None]),
    "integer mask": lambda x: x.masked_select(x.int()),
    "source dtype": lambda x: x.masked_scatter(x > 0, x.half()),
    "float gcd": lambda x: torch.gcd(x, x),
}


@pytest.mark.parametrize("name", BAD_CALLS)
def test_a_bad_call_raises_as_on_the_cpu(device, name):
    with pytest.raises((RuntimeError, IndexError)) as on_cpu:
        BAD_CALLS[name](ramp(4, 3))
    with pytest.raises(IndexError if on_cpu.type is IndexError else RuntimeError):
        BAD_CALLS[name](ramp(4, 3).to(device))


SIZED_BY_DATA = {
    "nonzero": torch.nonzero,
    "unique": lambda x: x.unique(return_inverse=True, return_counts=True),
    "masked_select": lambda x: x.masked_select(x > 2),
    "bincount": torch.bincount,
    "repeat_interleave": torch.repeat_interleave,
}


@pytest.mark.parametrize("name", SIZED_BY_DATA)
def test_only_the_size_is_read(device, name):
    x = torch.arange(1000) % 7
    moved = x.to(device)
    metrics.clear_all()
    result = SIZED_BY_DATA[name](moved)
    torch_xla.sync()
    assert metrics.metric_data("InboundData")[1] == 4
    assert metrics.metric_data("OutboundData") is None or name == "masked_select"
    assert_same(result, SIZED_BY_DATA[name](x))


def graph_attention(features, weight, edges):
    """Once as PyTorch Geometric groups the edges, and once by segments of sorted ones."""
    source, target = edges[:, edges[0] != edges[1]]
    target, order = target.sort(stable=True)
    hidden = (features @ weight)[source[order]]
    scores = F.leaky_relu((hidden * features[target]).sum(1) / 99)
    degrees = target.bincount(minlength=len(features))
    peaks = torch.segment_reduce(scores.detach(), "max", lengths=degrees, initial=0)
    shares = (scores - peaks.repeat_interleave(degrees, output_size=len(scores))).exp()
    totals = shares.new_zeros(len(features)).scatter_add(0, target, shares)
    return torch.zeros_like(features).index_add(
        0, target, hidden * (shares / totals[target])[:, None]
    )


def mixture_of_experts(tokens, gate, experts):
    """The loop over the experts that are hit, with a capacity, as in transformers."""
    weights, chosen = (tokens @ gate / 99).softmax(-1).topk(2)
    load = torch.histc(chosen.float(), len(experts), 0, len(experts) - 1)
    hits = F.one_hot(chosen, len(experts)).permute(2, 1, 0)
    weights = weights.clone()
    weights[load[chosen] > 4] *= 0.5
    result = torch.zeros_like(tokens)
    for expert in chosen.unique().tolist():
        rank, token = torch.where(hits[expert])
        result.index_add_(0, token, tokens[token] @ experts[expert] * weights[token, rank, None])
    return result, load


def test_a_graph_attention_layer():
    edges = torch.tensor([[0, 1, 2, 3, 3, 4, 1, 2], [1, 0, 2, 1, 4, 1, 4, 0]])
    floats = (x.requires_grad_() for x in (ramp(5, 3), ramp(3, 3) / 9))
    assert_stays_and_agrees(graph_attention, *floats, edges)


def test_a_mixture_of_experts_layer():
    floats = (x.requires_grad_() for x in (ramp(7, 3), ramp(3, 4).flip(0), ramp(4, 3, 3) / 9))
    assert_stays_and_agrees(mixture_of_experts, *floats)


@pytest.mark.parametrize("batch_first", [False, True])
@pytest.mark.parametrize("mode", [torch.enable_grad, torch.inference_mode])
def test_a_recurrent_layer_on_packed_ids(batch_first, mode):
    def encode(ids, table):
        torch.manual_seed(0)
        layer = torch.nn.LSTM(3, 2, bidirectional=True).to(ids.device)
        packed = rnn.pack_padded_sequence(ids, [2, 4, 1, 2], batch_first, enforce_sorted=False)
        states, _ = layer(packed._replace(data=F.embedding(packed.data % 5, table)))
        return rnn.pad_packed_sequence(states, batch_first)[0], packed.data

    with mode():
        table = (ramp(5, 3) / 9).requires_grad_(torch.is_grad_enabled())
        assert_stays_and_agrees(encode, ramp(4, 4, dtype=torch.int64) << 33, table)


@pytest.mark.parametrize(
    ("shape", "lengths", "message"),
    [((3,), [1], "2-D or more"), ((3, 2), [1, 3], "sorted"), ((3, 2), [3, 0], "greater than 0")],
)
def test_bad_lengths_are_not_packed(device, shape, lengths, message):
    with pytest.raises(RuntimeError, match=message):
        rnn.pack_padded_sequence(ramp(*shape).to(device), lengths)


def searched_among_many(device, right):
    draw = torch.Generator().manual_seed(0)
    boundaries = (torch.randint(-40, 40, (2, 37), generator=draw) << 31).sort().values
    values = torch.randint(-90, 90, (2, 2**15), generator=draw) << 30
    return torch.searchsorted(boundaries.to(device), values.to(device), right=right).cpu()


@pytest.mark.parametrize("right", [False, True])
def test_many_wide_values_are_searched(device, right):
    assert_same(searched_among_many(device, right), searched_among_many("cpu", right))


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float32, torch.float64], ids=str)
@pytest.mark.parametrize("op", [torch.cummax, torch.cummin])
def test_a_running_extreme_of_special_values(device, op, dtype):
    nan, inf = float("nan"), float("inf")
    rows = [[-0.0, 0.0, -0.0, -1, 2, 2], [-inf, inf, -3, nan, inf, -nan], [-nan, 1, nan, 0, 0, 0]]
    x = torch.tensor(rows, dtype=dtype)
    values, places = op(x.to(device), 1)
    assert_same((values, places), tuple(op(x, 1)), rtol=0, atol=0)
    assert values.cpu()[0, 0].signbit()
