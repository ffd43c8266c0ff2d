"""A failed check never costs a file."""

import pickle

import pytest
import torch
import torch_xla
import torch_xla.core.xla_model as xm

from tests.support import assert_same


def after_a_bad_step(is_synced=True):
    model = torch.nn.Sequential(torch.nn.Embedding(4, 2), torch.nn.BatchNorm1d(2)).to("xla")
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1, momentum=0.9)
    scores = model(torch.tensor([1, 99, 2]).to("xla"))
    scores[0].sum().backward()
    optimizer.step()
    state = {"model": model.state_dict(), "momentum": optimizer.state_dict()["state"]}
    best = scores.argmax()
    if is_synced:
        torch_xla.sync()
    return state, best


def to_open_file(dump):
    def save(state, path):
        with path.open("wb") as file:
            dump(state, file)

    return save


@pytest.mark.parametrize(
    ("save", "load"),
    [
        (lambda state, path: torch.save(state, path), torch.load),
        (to_open_file(lambda state, file: torch.save(state, file)), torch.load),
        (to_open_file(pickle.dump), lambda path: pickle.loads(path.read_bytes())),
        (xm.save, torch.load),
    ],
)
@pytest.mark.parametrize("is_synced", [False, True])
def test_weights_are_saved_with_a_warning_and_the_error_follows(tmp_path, save, load, is_synced):
    state, _ = after_a_bad_step(is_synced)
    with pytest.warns(UserWarning, match="a check failed.*The value is 99"):
        save(state, tmp_path / "state")
    with pytest.raises(RuntimeError, match="The value is 99") as caught:
        torch_xla.sync(wait=True)
    assert "Also" not in str(caught.value)
    assert_same(load(tmp_path / "state"), state)


def test_a_spoiled_integer_is_refused_before_the_file_is_touched(tmp_path):
    path = tmp_path / "state"
    torch.save({"step": 7}, path)
    with pytest.raises(RuntimeError, match=r"(?s)The value is 99.*Nothing was saved"):
        torch.save(after_a_bad_step(), path)
    assert torch.load(path) == {"step": 7}


def test_a_file_that_is_open_already_is_written_whole_before_the_error(tmp_path):
    state, best = after_a_bad_step()
    with pytest.raises(RuntimeError, match=r"(?s)The value is 99.*all was saved"):
        to_open_file(torch.save)([best, state], tmp_path / "state")
    assert_same(torch.load(tmp_path / "state")[1], state)
