"""Constants that the builder folds, against XLA on the same values as arguments."""

import itertools

import numpy as np
import pytest

from lowering.hlo import build, folding
from lowering.hlo.dtypes import PRED, S32, U32, DType
from lowering.hlo.graph import full, uniform_value
from lowering.hlo.module import Module
from lowering.hlo.shapes import Shape
from tests.lowering.programs import execute

SPECIAL = {"bitcast-convert", "compare", "convert", "negate", "not", "select"}


def everything(a, b):
    casts = [build.convert(a, dtype) for dtype in (PRED, S32, U32, DType.S8)]
    binary = [a.elementwise(opcode, b) for opcode in sorted(folding.OPCODES - SPECIAL)]
    tests = [a.compare(direction, b) for direction in ("EQ", "NE", "LT", "LE", "GT", "GE")]
    other_sign = build.bitcast(a, U32 if a.dtype is S32 else S32)
    return [*casts, *binary, *tests, other_sign, -a, ~a, ~tests[0], build.select(tests[2], a, b)]


@pytest.mark.parametrize(("dtype", "name"), [(S32, "int32"), (U32, "uint32")])
def test_folding_agrees_with_xla(dtype, name):
    edges = np.array([0, 1, -1, 31, 32, 200, 2**31 - 1, -(2**31)]).astype(name)
    pairs = np.array(list(itertools.product(edges, edges)))
    module = Module(build.computation("test", [Shape(dtype, (len(pairs),))] * 2, everything))
    expected = np.array(execute(module, *pairs.T), float).T.tolist()
    constants = ([full((), int(value), dtype) for value in pair] for pair in pairs)
    assert [list(map(uniform_value, everything(*pair))) for pair in constants] == expected
