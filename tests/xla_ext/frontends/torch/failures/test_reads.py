"""A failure belongs to the tensors that it spoiled."""

import concurrent.futures
import functools
import inspect
import re

import pytest
import torch
import torch.nn.functional as F
import torch_xla
import torch_xla.core.xla_model as xm

from tests import ranks, support

OUT_OF_RANGE = "index out of range"


def on_device(*values, **options):
    return torch.tensor(values, **options).to("xla")


def lookup(*ids, dtype=torch.int64):
    return torch.arange(10, 50, 10).to(dtype).to("xla").index_select(0, on_device(*ids))


def error_of(function, *arguments, **options):
    try:
        function(*arguments, **options)
    except RuntimeError as error:
        return str(error)
    return ""


def in_a_thread(function):
    with concurrent.futures.ThreadPoolExecutor(1) as pool:
        return pool.submit(error_of, function).result()


@pytest.mark.parametrize("dtype", [torch.int64, torch.int32, torch.bool])
@pytest.mark.parametrize("is_synced", [False, True])
def test_a_spoiled_integer_raises_at_every_read_from_every_thread(dtype, is_synced):
    spoiled, sound = lookup(1, 9, dtype=dtype), lookup(1, 2)
    if is_synced:
        torch_xla.sync()
    assert not in_a_thread(sound.cpu)
    assert OUT_OF_RANGE in in_a_thread(spoiled.cpu)
    for read in (spoiled.cpu, spoiled.tolist, spoiled.sum().item, spoiled.unique, spoiled.__repr__):
        assert error_of(read).startswith(f"xla-ext: {OUT_OF_RANGE}")
    torch_xla.sync(wait=True)
    assert OUT_OF_RANGE in error_of(spoiled.cpu)
    assert sound.tolist() == [20, 30]


@pytest.mark.parametrize("later_steps", [1, 63, 64, 200])
def test_it_stays_spoiled_through_any_number_of_steps(later_steps):
    total, steps, errors = lookup(9, 1), on_device(0), []
    for _ in range(later_steps):
        total += lookup(0, 1)
        steps += 1
        errors.append(error_of(torch_xla.sync))
    errors.append(error_of(torch_xla.sync, wait=True))
    assert len([*filter(None, errors)]) == 1
    assert steps.item() == later_steps
    assert "The value is 9, at position [0]" in error_of(total.cpu)
    assert total.zero_().tolist() == [0, 0]


@pytest.mark.parametrize("read", [error_of, in_a_thread])
def test_a_spoiled_float_raises_once_whichever_thread_reads_it(read):
    rows = lookup(1, 9, dtype=torch.float32)
    torch_xla.sync()
    assert OUT_OF_RANGE in read(rows.cpu)
    assert not in_a_thread(rows.cpu)
    torch_xla.sync(wait=True)
    assert rows.tolist() == [20, 0]
    assert rows.argmax().item() == 0


def test_a_look_at_raw_memory_is_a_read():
    spoiled = lookup(9, dtype=torch.int32)
    torch_xla.sync()
    assert error_of(torch_xla._XLAC._unsafe_buffer_pointer, spoiled)
    assert OUT_OF_RANGE in error_of(spoiled.cpu)


def test_step_closures_run_although_the_sync_raises():
    kept, calls = lookup(9), []
    xm.add_step_closure(calls.append, args=["ran"])
    assert OUT_OF_RANGE in error_of(torch_xla.sync, wait=True)
    assert (calls, OUT_OF_RANGE in error_of(kept.cpu)) == (["ran"], True)


def test_an_integer_is_spoiled_through_a_float_that_no_one_has_read():
    with torch_xla.experimental.eager_mode_context(True):
        best = (lookup(1, 9, dtype=torch.float32) * 2).argmax()
    assert all(OUT_OF_RANGE in error_of(best.item) for _ in range(2))


def test_a_new_call_with_the_same_bad_id_raises_anew():
    table, ids = torch.ones(4, 2).to("xla"), on_device(7)
    compiled = torch.compile(lambda: F.embedding(ids, table), backend="openxla")
    for compute in (lambda: F.embedding(ids, table), compiled) * 2:
        assert OUT_OF_RANGE in error_of(lambda compute=compute: compute().cpu())


def test_every_pending_failure_is_reported_and_a_tensor_s_own_comes_first():
    first, second = lookup(-5, 1), lookup(1, 77)
    torch_xla.sync()
    assert re.findall(r"value is (\S+),", error_of(first.cpu)) == ["-5", "77"]
    assert re.findall(r"value is (\S+),", error_of(second.cpu)) == ["77"]
    torch_xla.sync(wait=True)


def test_a_waiting_sync_raises_every_failure_once_and_destroys_nothing():
    kept = [lookup(0, 8), lookup(6, 0), on_device(1.5) * 2]
    error = error_of(torch_xla.sync, wait=True)
    assert sorted(re.findall(r"value is (\S+),", error)) == ["6", "8"]
    torch_xla.sync(wait=True)
    assert kept[2].item() == 3


def test_a_sync_that_raises_leaves_eager_mode_as_it_was(monkeypatch):
    monkeypatch.setenv("XLA_SYNC_WAIT", "1")
    with torch_xla.experimental.eager_mode_context(True):
        kept = []
        assert OUT_OF_RANGE in error_of(torch_xla.compile(lambda: kept.append(lookup(9))))
        assert torch_xla.experimental.is_eager_mode()


@pytest.mark.parametrize("reads_before_sync", [False, True])
def test_training_goes_on_and_the_bad_id_has_changed_no_row(reads_before_sync):
    model = torch.nn.ModuleList([torch.nn.Embedding(4, 2), torch.nn.Embedding(4, 2)]).to("xla")
    optimizer = torch.optim.SGD(model.parameters(), lr=1.0)
    expected, errors = model[1].weight.detach().cpu(), []
    for ids in ([0, 1], [2, 77], [0, 3], [3, 3]):
        loss = sum(table(on_device(*ids)).sum() for table in model)
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        if not reads_before_sync:
            torch_xla.sync()
        errors.append(error_of(loss.item))
        assert all(weight.isfinite().all() for weight in support.to_cpu([*model.parameters()]))
        torch_xla.sync(wait=True)
    assert [error.count(OUT_OF_RANGE) for error in errors] == [0, 1, 0, 0]
    support.assert_same(model[1].weight, expected - torch.tensor([[2], [1], [1], [3]]))
    assert model[0].weight.argmax().item() >= 0


@pytest.mark.parametrize(
    ("value", "dtype"),
    [(4, "int64"), (-1, "int32"), (2**32 - 1, "uint32"), (-(2**40) - 3, "int64")],
)
@pytest.mark.parametrize("width", [3, 1500, 40_000])
def test_the_error_gives_the_value_the_position_and_the_line(value, dtype, width):
    ids = torch.zeros(2, width, dtype=torch.int64)
    ids[1, width - 2 :] = value
    torch_xla.sync()
    rows = F.embedding(ids.to(getattr(torch, dtype)).to("xla"), torch.ones(4, 2).to("xla"))
    line = inspect.currentframe().f_lineno - 1
    error = error_of(rows.cpu)
    assert f"The value is {value}, at position [1, {width - 2}], in step" in error
    assert error.endswith(f"from the op at {__file__}:{line}.")


def test_the_error_gives_the_first_bad_id_of_a_loop():
    from torch_xla.experimental.scan import scan

    table, ids = torch.ones(4, 2).to("xla"), on_device([0, 1], [2, 6], [7, 0])
    _, rows = scan(lambda t, i: (t, F.embedding(i, t)), table, ids)
    assert "The value is 6, at position [1]" in error_of(rows.cpu)


def error_in_a_loop(mode):
    import torch_xla.distributed.spmd as xs

    model, errors = torch.nn.Embedding(4, 2).to("xla"), ""
    for last in (0, 1, 55, 2):
        ids = on_device(0, 1, 2, last)
        if mode == "spmd":
            xs.mark_sharding(ids, xs.Mesh(range(4), (4,), ("devices",)), ("devices",))
        with torch_xla.experimental.eager_mode_context(mode == "eager"):
            model(ids).sum().backward()
        errors += error_of(torch_xla.sync) + error_of(torch_xla.sync)
    return errors + error_of(torch_xla.sync, wait=True)


@pytest.mark.parametrize(
    ("mode", "settings"),
    [
        ("lazy", {}),
        ("eager", {}),
        ("spmd", support.SPMD),
        ("lazy", {"XLA_EXT_BACKEND": "tenstorrent", "XLA_STABLEHLO_COMPILE": "1"}),
        ("lazy", {"XLA_EXT_DOWNCAST": "0", "XLA_EXT_ENABLE": "bounds_check"}),
    ],
)
def test_the_error_gives_the_step(mode, settings):
    settings = {"XLA_EXT_DOWNCAST": "1"} | settings
    error = support.in_new_process(error_in_a_loop, mode, **settings)
    assert error.count(OUT_OF_RANGE) == 1
    assert "The value is 55, at position [3], in step 3, from the op at" in error


def test_a_refused_cast_gives_its_value_and_under_hlo_debug_its_line():
    script = """
        import torch, xla_ext
        try:
            (torch.tensor([1, 2**30]).to("xla").double() * 2**20 + 1).long().cpu()
        except RuntimeError as error:
            print(error)
    """
    settings = {"XLA_EXT_DOWNCAST": 1, "XLA_EXT_ENABLE": "float64_pairs", "XLA_HLO_DEBUG": 1}
    error = support.output_of(support.run_script(script, **settings))
    assert re.search(r"48 bits.* about 1.1259e\+15, at position \[1\].* at \S*script.py:4\.", error)


@pytest.mark.skipif(not hasattr(torch.library, "get_kernel"), reason="nothing can call it so")
def test_a_read_that_fails_under_the_gil_does_not_abort():
    spoiled = lookup(9)
    torch_xla.sync()
    stock = torch.library.get_kernel(torch.ops.aten._local_scalar_dense.default, "XLA")
    keys = torch.DispatchKeySet(torch.DispatchKey.XLA)
    assert OUT_OF_RANGE in error_of(stock.call_boxed, keys, spoiled)


def errors_of_two_ranks_that_take_turns():
    def step(failing, rank):
        _kept = lookup(9) if rank == failing else None
        return error_of(torch_xla.sync, wait=True)

    errors = []
    for failing in (0, 0, 1, 1):
        errors.append(ranks.on_each(functools.partial(step, failing))[failing])
        ranks.on_each(functools.partial(step, None))  # the other is told too
    return errors


def test_one_rank_s_failure_is_never_taken_for_a_repeat_of_another_s():
    errors = support.in_new_process(errors_of_two_ranks_that_take_turns, **ranks.SETTINGS)
    assert all(OUT_OF_RANGE in error for error in errors)
