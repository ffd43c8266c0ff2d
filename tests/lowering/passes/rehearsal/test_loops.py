"""Loops where a backend has them, and the error where it has not."""

import pytest
import torch

from tests import support
from tests.support import assert_same
from tests.xla_ext.frontends.torch.test_backends import TENSTORRENT, noise


def gru(device):
    import torch_xla  # noqa: F401 (it replaces nn.GRU)

    torch.manual_seed(0)
    return torch.nn.GRU(4, 4).to(device)(noise(400, 1, 4).to(device))[0].detach()


def counted_down(device):
    from torch_xla.experimental.fori_loop import while_loop

    start = torch.tensor(5).to(device), torch.ones(3).to(device)
    return while_loop(lambda n, x: n > 0, lambda n, x: (n - 1, x + x), start)[1]


def singular_values(device):
    return torch.linalg.svd(noise(4, 4).to(device))[1]


def outcome(program):
    try:
        return program("xla").cpu()
    except RuntimeError as error:
        return str(error)


@pytest.mark.parametrize("program", [gru, counted_down, singular_values])
def test_tenstorrent_keeps_them(program):
    found = support.in_process(outcome, program, **TENSTORRENT)
    assert_same(
        found, support.in_process(outcome, program, XLA_EXT_DOWNCAST="1"), rtol=1e-4, atol=1e-5
    )


@pytest.mark.parametrize(
    ("program", "op"), [(counted_down, "while_loop"), (singular_values, "svd")]
)
def test_neuron_s_refusal_names_the_op_and_the_limit(program, op):
    error = support.in_process(outcome, program, XLA_EXT_BACKEND="neuron", XLA_EXT_DISABLE="svd")
    assert op in error.partition(": it lacks")[0]
    assert "trip count is not known" in error


@pytest.mark.slow
def test_so_does_that_of_a_build_with_no_loops(tmp_path):
    (profile := tmp_path / "old.toml").write_text("format = 1\nlacks = ['while_loop']")
    error = support.in_new_process(outcome, gru, XLA_EXT_BACKEND=profile)
    assert "nn.GRU" in error
    assert "20,000 instructions" in error


def lookup_of_hashes():
    ids = torch.randint(0, 2**62, (16,), generator=torch.Generator().manual_seed(2))
    table = torch.nn.Embedding(20011, 16).to("xla")
    table(ids.to("xla") % 20011).sum().backward()
    return table.weight.grad.cpu().sum(1).nonzero().flatten().tolist(), sorted(
        (ids % 20011).tolist()
    )


def test_a_lookup_of_hashed_ids_compiles_with_xla_s_usual_optimisations():
    with support.new_process(TENSTORRENT | {"USUAL_CODEGEN": "1"}, seconds=120) as process:
        found, expected = process.run(lookup_of_hashes)
    assert found == expected
