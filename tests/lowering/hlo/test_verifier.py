"""Each broken instruction is one that XLA refuses too, or that misleads a later pass."""

import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

from lowering.errors import LoweringError
from lowering.hlo import build, indexing, marks
from lowering.hlo.dtypes import F32, PRED, S32, U32
from lowering.hlo.graph import full
from lowering.hlo.module import Module
from lowering.hlo.shapes import Shape
from lowering.hlo.verifier import Verifier
from lowering.passes import pipeline
from tests.lowering.programs import context_for, hlo_of

TABLE, IDS = Shape(F32, (4, 3)), Shape(S32, (2,))


def module_of(body):
    return Module(build.computation("test", [TABLE, IDS], body))


def looked_up(table, ids):
    return indexing.gather(table, [0], [ids])


def written(table, ids):
    return indexing.scatter(table, [0], [ids], looked_up(table, ids), "add")


BROKEN = {
    "operand count": (lambda x, i: (x + x).replace(operands=[x]), "needs 2 operands"),
    "dtype": (lambda x, i: (i + i).replace(operands=[i, build.convert(i, U32)]), "u32"),
    "sizes": (lambda x, i: (x + x).replace(shape=Shape(F32, (3, 4))), r"needs f32\[3,4\]"),
    "bits of floats": (lambda x, i: x & x, "floats as its elements"),
    "compare": (lambda x, i: (x < x).replace(shape=TABLE), "needs pred"),
    "select": (lambda x, i: build.select(x, x, x), "needs pred"),
    "reshape": (lambda x, i: build.flatten(x).replace(shape=Shape(F32, (11,))), "size"),
    "bitcast": (lambda x, i: build.bitcast(x, PRED), "number of bits"),
    "broadcast": (lambda x, i: build.expand(i, (5, 2)).replace(dimensions=[0]), "operand 0"),
    "transpose": (lambda x, i: build.transpose(x, [1, 0]).replace(shape=TABLE), "shape"),
    "slice": (lambda x, i: build.slice_along(x, 0, 2, 9), r"needs f32\[2,3\]"),
    "pad": (lambda x, i: build.pad(x, full((), 0, S32), [(1, 0, 0)] * 2), "operand 1"),
    "concatenate": (lambda x, i: build.concatenate([x, build.convert(x, S32)]), "operand 1"),
    "constant": (lambda x, i: full((), 1, S32).replace(shape=Shape(U32)), "literal"),
    "gather": (lambda x, i: looked_up(x, i).replace(shape=TABLE), r"needs f32\[2,3\]"),
    "float indices": (lambda x, i: looked_up(x, build.convert(i, F32)), "do not fit"),
    "updates": (lambda x, i: indexing.scatter(x, [0], [i], x, "add"), "operand 2"),
    "combiner": (
        lambda x, i: written(x, i).replace(called=[build.combiner("add", S32)]),
        "callee's parameters",
    ),
    "start": (
        lambda x, i: build.reduce(x, "add").replace(operands=[x, full((), 0, S32)]),
        "operand 1",
    ),
    "window": (lambda x, i: build.scan(x, "add").replace(shape=Shape(F32, (1, 3))), "shape"),
    "tuple": (lambda x, i: build.make_tuple([x, i]).replace(operands=[i, x]), "shape"),
    "loop": (lambda x, i: build.while_loop([i], lambda y: y < 9, lambda y: [y])[0], "result"),
    "stray parameter": (lambda x, i: build.parameter(1, IDS) + i, "not that parameter"),
    "mark": (lambda x, i: marks.marked(x + x, marks.IN_RANGE), "cannot carry the mark"),
}


@pytest.mark.parametrize("name", BROKEN)
def test_the_pass_that_breaks_a_program_is_named(monkeypatch, name):
    body, message = BROKEN[name]

    def run(module, context):
        return module_of(body)

    monkeypatch.setattr(pipeline, "PASSES", (*pipeline.PASSES[:2], pipeline.Pass(run)))
    with pytest.raises(LoweringError, match=f"the pass test_verifier broke .*{message}"):
        pipeline.run_passes(context_for(module_of(written)))


def test_what_jax_writes_passes():
    def program(x, i):
        y = jnp.pad(x.T[::2], 1) @ jnp.concatenate([x, x[i]])
        z = lax.fori_loop(0, 3, lambda n, v: v.at[i].add(lax.dynamic_slice(v, (n, 0), (2, 3))), x)
        return y.argmax(0), lax.cond(i[0] > 0, jnp.sort, lambda v: v.cumsum(0), z)

    assert not Verifier(hlo_of(program, np.zeros((4, 3)), np.zeros(2, "int32"))).excused


def test_no_pass_is_blamed_for_what_the_program_came_with():
    original = module_of(BROKEN["dtype"][0])
    assert Verifier(original).problem_in(module_of(BROKEN["dtype"][0])) is None
