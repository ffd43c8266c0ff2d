"""PyTorch's shape check for in-place ops is skipped only where it cannot fail."""

import pytest
import torch
from torch import _meta_registrations

import xla_ext
from tests.support import assert_same, ramp

UPDATES = {
    "addcmul_": lambda x, y: x.addcmul_(y, y, value=2),
    "addcdiv_": lambda x, y: x.addcdiv_(y, y, value=2),
    "lerp_": lambda x, y: x.lerp_(y, 0.25),
}
each_update = pytest.mark.parametrize("update", UPDATES.values(), ids=UPDATES)


@pytest.fixture
def general_checks(monkeypatch):
    calls, check = [], _meta_registrations.elementwise_meta

    def counting(*args, **kwargs):
        calls.append(args)
        return check(*args, **kwargs)

    monkeypatch.setattr(_meta_registrations, "elementwise_meta", counting)
    return calls


@each_update
@pytest.mark.parametrize(("shape", "count"), [((2, 3), 0), ((3,), 1)])
def test_only_unequal_operands_are_checked(device, general_checks, update, shape, count):
    x, y = ramp(2, 3), ramp(*shape) * 3
    assert_same(update(x.to(device), y.to(device)), update(x.clone(), y))
    assert len(general_checks) == count


@each_update
def test_a_result_that_outgrows_its_tensor_is_refused(device, update):
    with pytest.raises(RuntimeError, match="doesn't match the broadcast shape"):
        update(ramp(3).to(device), ramp(2, 3).to(device))


def test_integers_are_not_divided(device):
    x = ramp(3, dtype=torch.int32).to(device)
    with pytest.raises(RuntimeError, match="Integer division with addcdiv"):
        x.addcdiv_(x, x)


def test_unpatch_brings_the_general_check_back(general_checks):
    x = torch.empty(3, device="meta")
    xla_ext.unpatch()
    try:
        x.lerp_(x, 0.5)
    finally:
        xla_ext.patch()
    x.lerp_(x, 0.5)
    assert len(general_checks) == 1


@pytest.mark.parametrize("name", ["add_", "mul_"])
def test_only_a_sum_or_product_that_fits_its_tensor_goes_unchecked(device, monkeypatch, name):
    x = ramp(2, 3)
    for other in (x[0].clone(), x.double()):
        assert_same(getattr(x.to(device), name)(other.to(device)), getattr(x.clone(), name)(other))
    with pytest.raises(RuntimeError, match="broadcast shape"):
        getattr(x[0].to(device), name)(x.to(device))
    monkeypatch.setattr(_meta_registrations, "check_inplace_broadcast", None)
    assert_same(getattr(x.to(device), name)(0.5), getattr(x.clone(), name)(0.5))
    assert_same(getattr(x.to(device), name)(x.to(device)), getattr(x.clone(), name)(x))
