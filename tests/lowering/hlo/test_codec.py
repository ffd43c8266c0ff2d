import pytest

from lowering.errors import LoweringError
from lowering.hlo import build
from lowering.hlo.codec import read_module, write_module
from lowering.hlo.dtypes import DType
from lowering.hlo.module import Module
from lowering.hlo.shapes import Shape
from lowering.hlo.stablehlo import print_hlo_text


@pytest.mark.parametrize("dtype", [d for d in DType if d.bits > 1], ids=str)
def test_xla_reads_each_dtype_as_it_was_written(dtype):
    written = write_module(Module(build.computation("f", [Shape(dtype, (2, 3))], lambda x: x)))
    assert f"{dtype}[2,3]{{1,0}}" in print_hlo_text(written).decode()
    assert str(read_module(written).entry.root.shape) == f"{dtype}[2,3]"


def test_garbage_is_not_a_module():
    with pytest.raises(LoweringError, match="not a valid HloModuleProto"):
        read_module(b"\xff\xff not a proto")
