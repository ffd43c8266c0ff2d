"""Writes through a mask compile once, and read nothing, whatever the mask selects."""

import operator

import pytest
import torch
import torch_xla
from torch_xla.debug import metrics

from tests import support
from tests.support import assert_same, ramp


def add_one(x, mask, row):
    x[mask] += 1


def scale_by_a_row(x, mask, row):
    x[mask] *= row


def divide_a_column(x, mask, row):
    x[mask, 1] /= row[0]


def root_of_the_positive(x, mask, row):
    x[(x > 0) & mask[..., None]] **= 0.5


def subtract_by_image(x, mask, row):
    x[:, mask[1]] -= row[:2, None, None]


def assign_a_row(x, mask, row):
    x[mask] = row[None]


def assign_a_number(x, mask, row):
    x[mask] = 2.5


def accumulate_a_row(x, mask, row):
    x.index_put_((mask,), row, accumulate=True)


def scatter_rows(x, mask, row):
    x.masked_scatter_(mask[..., None], row * torch.arange(8.0).to(x.device)[:, None])


def scatter_elements(x, mask, row):
    x.masked_scatter_(mask[..., None].expand_as(x), row.repeat(9).cumsum(0))


def assign_two_rows(x, mask, row):
    x[mask] = torch.stack([row, -row])


def add_two_rows(x, mask, row):
    x[mask] += torch.stack([row, -row])


ANY_COUNT = [[], [5], [0, 3, 6], list(range(8))]
TWO = [[0, 1], [2, 7], [4, 5]]
WRITES = {
    **dict.fromkeys([add_one, scale_by_a_row, divide_a_column, root_of_the_positive], ANY_COUNT),
    **dict.fromkeys([subtract_by_image, assign_a_row, assign_a_number], ANY_COUNT),
    **dict.fromkeys([accumulate_a_row, scatter_rows, scatter_elements], ANY_COUNT),
    **dict.fromkeys([assign_two_rows, add_two_rows], TWO),
}


def written(write, places, device):
    """The result and both gradients."""
    mask = torch.zeros(8, dtype=torch.bool)
    mask[places] = True
    start, row = (x.to(device).requires_grad_() for x in (ramp(2, 4, 3), ramp(3)))
    x = start * 2
    write(x, mask.view(2, 4).to(device), row)
    loss = (x * ramp(2, 4, 3).flip(1).to(device)).sum() + row.sum()
    return x.detach(), *torch.autograd.grad(loss, (start, row))


@pytest.mark.parametrize("write", WRITES, ids=lambda write: write.__name__)
def test_one_program_serves_every_mask(device, write):
    results = []
    with support.compiled_programs() as programs:
        metrics.clear_all()
        for places in WRITES[write]:
            results.append(written(write, places, device))
            torch_xla.sync()
    assert metrics.metric_data("TransferFromDeviceTime") is None
    assert len(programs) == 1
    assert "[<=" not in programs[0]
    assert_same(results, [written(write, places, "cpu") for places in WRITES[write]])


@pytest.mark.parametrize("sign", ["+", "-", "*", "//", "%", "&", "|", "^", "<<", ">>"])
def test_each_update_of_integers(device, sign):
    def run(device):
        x = (ramp(3, 4, dtype=torch.int64) * 2**33 + 5).to(device)
        exec(f"x[x > 0] {sign}= 3", {"x": x})
        return x

    assert_same(run(device), run("cpu"))


def test_a_selection_that_is_kept_is_an_ordinary_tensor(device):
    x = ramp(4, 3).to(device)
    kept = operator.iadd(x[x > 0], 1)
    assert type(kept) is torch.Tensor
    assert_same([kept, x], [ramp(4, 3)[ramp(4, 3) > 0] + 1, ramp(4, 3)])


def test_an_update_by_a_matrix_product_or_another_selection(device):
    def run(device):
        x = ramp(4, 3).to(device)
        mask = x[:, 0] > 0
        x[mask] @= ramp(3, 3).to(device)
        x[mask] += x[mask].flip(0)
        return x

    assert_same(run(device), run("cpu"))


def update_when_compiled():
    def step(x, mask):
        x[mask] += 1
        return x * 2

    compiled = torch.compile(step, backend="openxla")
    return compiled(ramp(4).to("xla"), (ramp(4) > 0).to("xla")).cpu(), step(ramp(4), ramp(4) > 0)


def test_an_update_under_torch_compile():
    assert_same(*support.in_process(update_when_compiled, XLA_EXT_DOWNCAST="1"))


def assign_too_few():
    x = ramp(2, 4, 3).to("xla")
    assign_two_rows(x, torch.ones(2, 4, dtype=torch.bool).to("xla"), ramp(3).to("xla"))
    return x


def test_a_wrong_count_raises_and_writes_nothing(device):
    x = assign_too_few()
    with pytest.raises(RuntimeError, match=r"there are 2 values.* The value is 8.*test_masks.py"):
        x.cpu()
    assert_same(x, ramp(2, 4, 3))


def test_a_wrong_count_raises_at_the_call_where_nothing_checks_it_later():
    with pytest.raises(RuntimeError, match="shape mismatch"):
        support.in_process(assign_too_few, XLA_EXT_DOWNCAST="0")
