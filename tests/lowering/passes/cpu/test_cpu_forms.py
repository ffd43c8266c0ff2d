"""cpu_forms: each form is taken where it should be, and gives PyTorch's result."""

import math
import re

import pytest
import torch
import torch.nn.functional as F
import torch_xla
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from tests import support
from tests.conftest import DUMP
from tests.server_patches import patched
from tests.support import assert_same, ramp

ROWS, WIDTH, COUNT = 9001, 256, 4100  # no tile divides these
IDS = torch.arange(COUNT) ** 2 % ROWS  # with repeats
DISTINCT = torch.arange(COUNT) * 7 % ROWS
GRID = (IDS[:600, None] + torch.arange(WIDTH) * 37) % ROWS
MERGED, TILED, BRANCHED = rf"\[{ROWS},{WIDTH}\]\S* select", r" while\(", r" conditional\("


def in_place(write):
    def program(x, ids, rows):
        write(x, ids, rows)
        return x

    return program


# A program of a table, ids and rows; its ids; and what shows in the HLO. No two are the same
# graph, which would be compiled only once.
PROGRAMS = {
    "index_copy": (lambda x, i, v: x.index_copy(0, i, v), DISTINCT, MERGED),
    "index_put": (lambda x, i, v: x.index_put((i - ROWS,), v), DISTINCT, MERGED),
    "index_fill": (lambda x, i, v: x.index_fill(0, i, 3), IDS, MERGED),
    "index_add": (lambda x, i, v: x.index_add(0, i, v, alpha=2), IDS, MERGED),
    "amax": (lambda x, i, v: x.index_reduce(0, i, v, "amax"), IDS, MERGED),
    "scaled": (in_place(lambda x, i, v: x.index_add_(0, i, v, alpha=2)), IDS, TILED),
    "filled": (in_place(lambda x, i, v: x.index_fill_(0, i, 3)), IDS, TILED),
    "one row": (in_place(lambda x, i, v: x.index_put_((i,), v[5])), IDS, TILED),
    "one column": (in_place(lambda x, i, v: x.index_put_((i,), v[:, :1], True)), IDS, TILED),
    "looked up": (in_place(lambda x, i, v: x.index_add_(0, i, v[i % 9])), IDS, TILED),
    "gather": (lambda x, i, v: x.gather(0, i), GRID, BRANCHED),
    "take_along_dim": (lambda x, i, v: x.take_along_dim(i, 0), GRID[2:], BRANCHED),
    "take": (lambda x, i, v: x.take(i), GRID, BRANCHED),
    "take from the end": (lambda x, i, v: x.take(i), GRID[2:] - 5, BRANCHED),
    "two indices": (lambda x, i, v: x[i, -(i & 7)], GRID.int(), BRANCHED),
}


def run(name, device, ids, dtype=torch.float32, rows=ROWS, width=WIDTH):
    arguments = ramp(rows, width, dtype=dtype), ids, ramp(len(ids), width, dtype=dtype).flip(0)
    result = PROGRAMS[name][0](*(x.to(device) for x in arguments))
    torch_xla.sync()
    return result


@pytest.mark.parametrize("dtype", [torch.float32, torch.int32], ids=str)
@pytest.mark.parametrize("name", PROGRAMS)
def test_each_form_is_taken_and_exact(device, name, dtype):
    _, ids, form = PROGRAMS[name]
    with support.compiled_programs() as programs:
        # Valid int64 ids would need no mask at all.
        result = run(name, device, ids.int() if form is BRANCHED else ids, dtype)
    assert_same(result, run(name, "cpu", ids, dtype), rtol=0, atol=0)
    assert re.search(form, "".join(programs))


@pytest.mark.parametrize("bad", [ROWS * WIDTH, -(2**31), 2**31 - 1])
@pytest.mark.parametrize("name", ["index_copy", "index_add", "scaled", "filled", "gather", "take"])
def test_a_bad_index_is_refused_and_then_skipped(device, name, bad):
    good = PROGRAMS[name][1][1:]
    ids = good.clone()
    ids[-1] = bad
    result = run(name, device, ids)
    with pytest.raises(Exception, match="index out of range"):
        result.cpu()
    x, values = ramp(ROWS, WIDTH), ramp(len(ids), WIDTH).flip(0)
    expected = PROGRAMS[name][0](x, good[:-1], values[:-1])
    assert_same(result, F.pad(expected, (0, 0, 0, 1)) if ids.dim() > 1 else expected)


def test_an_index_that_only_its_high_word_spoils_is_refused(device):
    x, ids = ramp(ROWS, WIDTH).to(device), GRID.to(device)
    result = x.take(ids + (ids == 37) * 2**32)
    with pytest.raises(Exception, match="index out of range"):
        result.cpu()
    assert_same(result, ramp(ROWS, WIDTH).take(GRID) * (GRID != 37))


@pytest.mark.parametrize("count", [33, 1024, 1025, 32768, 32769, 70000])
def test_a_check_sees_the_first_and_the_last_index(device, count):
    x = torch.ones(3).to(device)
    assert x[torch.zeros(count, dtype=torch.int32).to(device)].sum().item() == count
    for place in (0, -1):
        ids = torch.zeros(count, dtype=torch.int32)
        ids[place] = 3
        with pytest.raises(Exception, match="index out of range"):
            x[ids.to(device)].sum().item()


@pytest.mark.parametrize("count", [2**16, 2**16 + 33])
def test_a_long_mask_is_counted_by_words(device, count):
    mask = torch.rand(count, generator=torch.Generator().manual_seed(0)) < 0.3
    mask[64:160], mask[-1] = True, True
    with support.compiled_programs() as programs:
        assert_same(mask.to(device).nonzero(), mask.nonzero())
    assert "popcnt" in "".join(programs)


def test_values_that_may_be_wide_are_sorted_as_words_only_if_they_fit(device):
    with support.compiled_programs() as programs:
        for extreme in (-(2**31), 2**31 - 1, 2**31, -(2**31) - 1, 2**32 + 5):
            ids = torch.cat([IDS - 99, torch.tensor([extreme])])
            assert_same(((ids + 2**40).to(device) - 2**40).unique(), ids.unique())
    assert re.search(BRANCHED, "".join(programs))


def test_a_table_is_added_to_itself(device):
    def folded(device):
        rows = ramp(COUNT, WIDTH).to(device) * 2
        return rows.index_add(0, (IDS % COUNT).to(device), rows)

    assert_same(folded(device), folded("cpu"), rtol=0, atol=0)


def test_repeats_are_added_in_order(device):
    x, values = torch.rand(ROWS, WIDTH), torch.rand(COUNT, WIDTH) * 1000
    result = x.to(device).index_add(0, (IDS % 50).to(device), values.to(device))
    for row, value in zip(IDS % 50, values, strict=True):
        x[row] += value
    assert_same(result, x, rtol=0, atol=0)


def test_a_bf16_write_keeps_the_bits_of_other_rows(device):
    bits = (torch.arange(ROWS * WIDTH) - 2**15).to(torch.int16).view(ROWS, WIDTH)
    x = bits.view(torch.bfloat16).to(device)
    x[torch.tensor([3]).to(device)] = math.pi
    bits[3] = torch.tensor(math.pi, dtype=torch.bfloat16).view(torch.int16)
    assert torch.equal(x.cpu().view(torch.int16), bits)


def test_a_wide_remainder_is_stored_before_its_rows_are_looked_up(device):
    table, ids = ramp(89, WIDTH), IDS * (2**49 + 1) - 2**40
    with support.compiled_programs() as programs:
        assert_same(F.embedding(ids.to(device) % 89, table.to(device)), table[ids % 89])
    assert re.search(rf"u32\[{COUNT}\]\S* call\(", "".join(programs))


def scratch_blocks():
    """Their bytes, by XLA's own plan for the one program that the test has compiled."""
    (plan,) = (path.read_text() for path in DUMP.glob("*buffer-assignment.txt"))
    return [*map(int, re.findall(r"allocation \d+: size (\d+), preallocated-temp", plan))]


def scratch_bytes():
    return sum(scratch_blocks())


@pytest.mark.parametrize(("rows", "is_split"), [(2000, True), (2100, False)])
def test_a_table_step_s_scratch_is_split_unless_an_array_is_too_large(device, rows, is_split):
    weight = ramp(4 * ROWS, 8).to(device).requires_grad_()
    hidden = F.embedding(IDS[:rows].to(device), weight) @ ramp(8, 2048).to(device)
    (hidden.tanh().T @ hidden.sin()).sum().backward()
    torch.optim.SGD([weight], lr=0.5).step()
    del hidden
    torch_xla.sync(wait=True)
    assert scratch_bytes() > 2**25
    assert (max(scratch_blocks()) <= 2**24) == is_split


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float16], ids=str)
@pytest.mark.parametrize("lookup", [F.embedding, F.embedding_bag])
def test_a_large_step_needs_less_scratch_memory_than_one_table(device, lookup, dtype):
    def step(device, dtype):
        weight = ramp(4 * ROWS, WIDTH, dtype=dtype).to(device).requires_grad_()
        optimizer = torch.optim.SGD([weight], lr=0.5)
        found = lookup(IDS.view(-1, 4).to(device), weight)
        found.backward(torch.ones(found.shape, dtype=dtype).to(device))
        optimizer.step()
        optimizer.zero_grad()
        torch_xla.sync()
        return weight, found

    results = step(device, dtype)
    assert scratch_bytes() < results[0].nbytes
    assert_same(results, [x.to(dtype) for x in step("cpu", torch.float32)], rtol=0, atol=0)


@pytest.mark.parametrize("table_rows", [7, ROWS])
def test_a_batch_of_gradients_is_scattered_from_where_it_lies(device, table_rows):
    grad, ids = ramp(41, 100, WIDTH), IDS.view(41, 100) % table_rows
    backward = torch.ops.aten.embedding_dense_backward
    result = backward(grad.to(device), ids.to(device), table_rows, -1, False)
    assert_same(result, backward(grad, ids, table_rows, -1, False), rtol=0, atol=0)
    assert scratch_bytes() < grad.nbytes / 2


@pytest.fixture
def at_any_size():
    forms = "bare_reads", "merged_writes", "tiled_writes", "uncopied_rows"
    changes = {f"{name}._LEAST_ELEMENTS": 1 for name in forms}
    changes |= {"merged_writes._LEAST_WIDTH": 1, "tiled_writes._TILE_ELEMENTS": 7}
    with patched({f"lowering.passes.cpu.{place}": new for place, new in changes.items()}):
        yield


@settings(max_examples=60, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(
    name=st.sampled_from([n for n, (_, ids, _) in PROGRAMS.items() if ids is IDS]),
    dtype=st.sampled_from([torch.float32, torch.float16, torch.bfloat16, torch.int64]),
    width=st.integers(1, 9),
    ids=st.lists(st.integers(0, 10), min_size=9, max_size=20),
)
def test_any_shape_may_take_the_forms(device, at_any_size, name, dtype, width, ids):
    ids, exact = torch.tensor(ids), torch.float32 if dtype.is_floating_point else dtype
    expected = run(name, "cpu", ids, exact, 20, width).to(dtype)
    assert_same(run(name, device, ids, dtype, 20, width), expected, rtol=0, atol=0)
