"""64-bit tensors on their way to the device and back."""

import ctypes
import io
import re

import pytest
import torch
import torch_xla

from tests import support

INT64 = torch.iinfo(torch.int64)


@pytest.mark.parametrize(
    "tensor",
    [
        torch.tensor([-(2**31), 2**31 - 1, 0]),
        torch.tensor([2**32 - 1, 0], dtype=torch.uint64),
        torch.tensor([2**64 - 1, 2**63, 2**32, 0], dtype=torch.uint64),
        torch.tensor(2**64 - 3, dtype=torch.uint64),
        torch.tensor(-1e-300 / 3, dtype=torch.float64),
        torch.tensor([0.1, -0.0, 5e-324, 1e100, 1 - 2**-53], dtype=torch.float64),
        torch.tensor(0.1 - 1e200j, dtype=torch.complex128),
        torch.tensor([[0.1, 1e-200j], [1 / 3, -0.7j]], dtype=torch.complex128).T,
        torch.arange(24).reshape(2, 3, 4).permute(2, 0, 1)[::2],
        torch.arange(3).expand(2, 3),
        torch.empty(0, 3, dtype=torch.int64),
        torch.empty(2, 0, dtype=torch.float64),
        torch.tensor(INT64.min),
        torch.tensor(2**40 + 5),
        torch.tensor([0.5, -3.25, float("inf"), float("nan")], dtype=torch.float64),
    ],
    ids=lambda tensor: f"{tensor.dtype}{list(tensor.shape)}",
)
def test_a_tensor_keeps_its_dtype_and_values(device, tensor):
    moved = tensor.to(device)
    computed = torch.where(torch.tensor(True).to(device), moved, moved)
    torch_xla.sync()
    support.assert_same((moved, computed), (tensor, tensor), rtol=0, atol=0)


def test_every_way_to_read_a_complex128_has_its_imaginary_part(device):
    def read(z):
        copied, saved = torch.empty(2, dtype=z.dtype).copy_(z * z), io.BytesIO()
        torch.save(z * z, saved)
        loaded = torch.load(io.BytesIO(saved.getvalue()))
        return copied, loaded, torch.tensor((z * z)[1].item(), dtype=z.dtype), torch.fft.fft(z * z)

    z = torch.tensor([0.1 + 2j, 3 - 0.7j], dtype=torch.complex128)
    support.assert_same(read(z.to(device)), read(z), rtol=2**-50, atol=0)


@pytest.mark.parametrize("value", [2**31, -(2**31) - 1, INT64.min, INT64.max])
def test_one_wide_value_among_many_small_ones_survives(device, value):
    values = torch.zeros(5, 1000, dtype=torch.int64)
    values[3, 777] = value
    moved = values.to(device)
    support.assert_same((moved, moved >> 1), (values, values >> 1))


def test_a_wide_scalar_survives_steps(device):
    total = torch.tensor(2**31 - 1).to(device)
    for _ in range(3):
        total *= -1000
        torch_xla.sync()
    assert total.item() == (2**31 - 1) * -(1000**3)


def test_updates_in_place_still_donate_their_buffers(device):
    counts, weights = torch.arange(4).to(device), torch.ones(4).to(device)
    with support.compiled_programs() as programs:
        counts += 5
        weights *= 2
        torch_xla.sync()
    (header,) = [program.splitlines()[0] for program in programs]
    assert header.count("{})") + header.count("may-alias") >= 2
    assert counts.tolist() == [5, 6, 7, 8]


def test_dlpack_refuses_a_64_bit_tensor(device):
    from torch_xla.utils import dlpack

    with pytest.raises(RuntimeError, match=r"stored in 32 bits.*cast it"):
        dlpack.to_dlpack(torch.tensor([1, 2]).to(device))
    if torch_xla.__version__.startswith("2.8."):
        pytest.skip("torch_xla 2.8 aborts if a plugin refuses an import")
    with pytest.raises(RuntimeError, match=r"stored in 32 bits.*cast it"):
        dlpack.from_dlpack(torch.arange(64))


def test_a_64_bit_tensor_gives_no_pointer_to_its_memory(device):
    narrow, wide = (torch.tensor([1, 2], dtype=t).to(device) for t in (torch.int32, torch.int64))
    assert ctypes.c_int32.from_address(torch_xla._XLAC._unsafe_buffer_pointer(narrow)).value == 1
    with pytest.raises(RuntimeError, match=r"ptr\.ok"):  # torch_xla drops our message
        torch_xla._XLAC._unsafe_buffer_pointer(wide)


# These neither read nor make a buffer's elements, or can be reached only through a wrapped entry.
HARMLESS = """Buffer_DynamicDimensionIndices Buffer_GetMemoryLayout Buffer_IsDeleted
    Buffer_Device Buffer_Memory Buffer_IncreaseExternalReferenceCount
    Buffer_DecreaseExternalReferenceCount AsyncHostToDeviceTransferManager_RetrieveBuffer"""


def test_every_entry_that_takes_or_gives_a_buffer_is_wrapped_or_harmless():
    header = (support.CPU_PLUGIN / "include/pjrt_c_api.h").read_text()
    entries = re.findall(r"^struct PJRT_(\w+)_Args \{(.*?)^\};", header, re.MULTILINE | re.DOTALL)
    on_buffers = {name for name, fields in entries if re.search(r"PJRT_Buffer(\*|_Type)", fields)}
    table = (support.ROOT / "xla_ext/_runtime/interposer/src/plugin/entries.cc").read_text()
    assert on_buffers - {*re.findall(r"WRAP(?:_AS)?\(PJRT_(\w+),", table)} == {*HARMLESS.split()}


def many_arguments():
    device = torch_xla.device()
    vectors = [torch.tensor([n, -n]).to(device) for n in range(2, 8)]
    scalar = torch.tensor(2**40).to(device)
    vectors[0] += 1
    vectors[1] = torch.tensor([3 + 2**50, -3]).to(device)
    results = (sum(vectors) * scalar >> 40, scalar + 3)
    torch_xla.sync()
    return support.to_cpu(results)


def test_arguments_that_torch_xla_wraps_in_a_tuple():
    settings = {"XLA_EXT_DOWNCAST": "1", "XLA_PARAMETER_WRAPPING_THREADSHOLD": "3"}
    vector, scalar = support.in_new_process(many_arguments, **settings, **support.SPMD)
    assert (vector.tolist(), scalar.item()) == ([28, -26], 2**40 + 3)


def sharded_arithmetic():
    import torch_xla.distributed.spmd as xs

    ids = torch.arange(16).reshape(8, 2).to("xla")
    xs.mark_sharding(ids, xs.Mesh(range(4), (4,), ("devices",)), ("devices", None))
    hashed, total = ids * 2654435761 % 4096, (ids << 40).sum()
    torch_xla.sync()
    return hashed.cpu(), total.cpu(), torch_xla._XLAC._get_xla_sharding_spec(hashed)


def test_shardings_survive():
    hashed, total, sharding = support.in_process(
        sharded_arithmetic, XLA_EXT_DOWNCAST="1", **support.SPMD
    )
    ids = torch.arange(16).reshape(8, 2)
    support.assert_same((hashed, total), (ids * 2654435761 % 4096, (ids << 40).sum()))
    assert sharding.startswith("{devices=[4,1]")
