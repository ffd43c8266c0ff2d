"""What a vendor's compiler relies on survives the trip from StableHLO to HLO and back."""

import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

from lowering.errors import LoweringError
from lowering.hlo import build, stablehlo
from lowering.hlo.codec import read_module, write_module
from lowering.hlo.dtypes import F32, S64
from lowering.hlo.module import Module
from lowering.hlo.shapes import Shape, tuple_shape
from lowering.ops import elements
from lowering.passes.legalize import stablehlo_output
from lowering.passes.rehearsal.rehearse import check_stablehlo
from tests.lowering.programs import Refused, context_for, hlo_of, narrowed, run_narrowed

X = np.arange(24, dtype="float32").reshape(4, 6) % 7
IDS = np.array([[5, 0], [1, 1], [2, 4], [3, 0]])


def text_of(module, backend="tenstorrent", disable=(), **options):
    result = narrowed(module, backend=backend, disable={"rehearsal", *disable})
    return stablehlo.from_hlo(write_module(result), like=b"", **options).decode()


def imported(function, *arguments):
    with jax.enable_x64():
        text = jax.jit(function).lower(*arguments).as_text()
    return read_module(stablehlo.to_hlo(text.encode()))


def test_a_matrix_product_stays_dot_general():
    module = hlo_of(lambda x: x @ x.T, X)
    context = context_for(module, "tenstorrent", disable={"plain_dot"})
    assert "stablehlo.dot_general" in text_of(module)
    check_stablehlo(text_of(module).encode(), context)
    with pytest.raises(LoweringError, match=r"would reject a matrix product.*Remove plain_dot"):
        check_stablehlo(text_of(module, **stablehlo_output.options(context)).encode(), context)


@pytest.mark.parametrize("function", [lambda x: lax.top_k(x, 2), lax.erf, lax.sinh])
def test_no_op_of_xla_s_own_dialect_is_added(function):
    text = jax.jit(function).lower(X).as_text().encode()
    result = stablehlo.from_hlo(stablehlo.to_hlo(text), like=text).decode()
    assert not re.search(r"= mhlo\.|@mhlo\.", result)


def test_integer_compares_say_whether_they_are_signed():
    text = text_of(hlo_of(lambda i: (i * i > 3, i.astype("uint32") < 2), IDS))
    kinds = set(re.findall(r"compare .*?(\w+) : \(tensor<(?:\d+x)*(\w+)>", text))
    assert kinds == {("SIGNED", "i32"), ("UNSIGNED", "ui32")}


@pytest.mark.parametrize("backend", ["cpu", "tenstorrent", "neuron"])
def test_starts_stay_constants(backend):
    def program(i):
        small = i % 5
        return (
            lax.reduce_window(i, 0, lax.add, (1, 2), (1, 1), [(0, 0), (1, 0)]),
            small.argmax(1),
            i.sum(),
        )

    folds = [
        x
        for x in narrowed(
            hlo_of(program, IDS), backend=backend, disable={"rehearsal"}
        ).instructions()
        if x.opcode in ("reduce", "reduce-window")
    ]
    assert folds
    assert {y.opcode for x in folds for y in x.operands[len(x.operands) // 2 :]} == {"constant"}


def top_two(x):
    values, places = lax.top_k(x, 2)
    return values, places.astype("int64")


def test_a_known_composite_survives_with_32_bit_results():
    top_k = lax.composite(lambda x, k: top_two(x), "tenstorrent.topk")
    module = imported(lambda x: top_k(x, k=2), X)
    assert "stablehlo.composite" not in text_of(module)  # its kernel would round float32
    (line,) = re.findall(r".*stablehlo.composite.*", text_of(module, disable={"exact_kernels"}))
    assert re.search(r'"tenstorrent.topk".*k = 2.*-> \(tensor<4x2xf32>, tensor<4x2xi32>\)', line)
    assert run_narrowed(module, X)[1].tolist() == lax.top_k(X, 2)[1].tolist()


def test_the_vendor_s_layer_norm_stays_whole():
    norm = lax.composite(lambda x: jax.nn.standardize(x), "tenstorrent.layer_norm")
    assert 'composite "tenstorrent.layer_norm"' in text_of(imported(norm, X))


def test_a_composite_with_int64_only_inside_survives():
    causal = lax.composite(
        lambda x: jnp.where(jnp.arange(6) <= jnp.arange(4)[:, None], x, 0), "any.name"
    )
    assert 'composite "any.name"' in text_of(imported(causal, X))


@pytest.mark.parametrize(
    ("name", "function"),
    [("tenstorrent.topk", top_two), ("tenstorrent.gather", lambda x, i: x[i[:, 0] % 4])],
)
def test_a_composite_whose_kernel_would_not_be_exact_gives_way_to_its_body(name, function):
    kernel = lax.composite(function, name)
    wide = (
        (lambda i: kernel(i.astype("int32")))
        if "topk" in name
        else (lambda i: kernel(i << 40, i) >> 40)
    )
    assert "stablehlo.composite" not in text_of(imported(wide, IDS))


def test_a_composite_gather_keeps_its_check_outside():
    def body(x, ids):
        inner = build.computation(
            "gather", [x.shape, ids.shape], lambda x, i: elements.gather(x, 1, i)
        )
        notes = {
            "composite.name": "tenstorrent.gather",
            "composite.version": "0",
            "composite.attributes": "{dim = 1}",
        }
        entries = [{"key": key, "value": value} for key, value in notes.items()]
        return build.call(inner, x, ids + 1).replace(
            is_composite=True, frontend_attributes={"entries": entries}
        )

    module = Module(build.computation("test", [Shape(F32, X.shape), Shape(S64, IDS.shape)], body))
    assert re.search(r'"tenstorrent.gather".*tensor<4x2xi32>\) -> tensor<4x2xf32>', text_of(module))
    np.testing.assert_array_equal(
        run_narrowed(module, X, IDS - 1)[0], np.take_along_axis(X, IDS, 1)
    )
    for bad in (IDS, IDS * 0 + 2**31 - 1):
        with pytest.raises(Refused, match="index out of range"):
            run_narrowed(module, X, bad)


def kernel_on(target, make_operand, shape):
    def body(x, ids):
        call = build.make("custom-call", shape, *make_operand(x, ids), custom_call_target=target)
        return build.elements(call)

    return Module(build.computation("test", [Shape(F32, X.shape), Shape(S64, (4,))], body))


@pytest.mark.parametrize(
    ("target", "operands", "shape"),
    [
        ("tt.update_cache", lambda x, ids: (x, x, ids), Shape(F32, X.shape)),
        ("tt.sharding_constraint", lambda x, ids: (ids,), Shape(S64, (4,))),
        ("AwsNeuronArgMax", lambda x, ids: (x,), Shape(S64, (4,))),
        (
            "tt.all_to_all_dispatch",
            lambda x, ids: (x, ids),
            tuple_shape([Shape(F32, (4,)), Shape(S64, (4,))]),
        ),
    ],
)
def test_a_known_kernel_gets_32_bit_integers_and_needs_no_check(target, operands, shape):
    module = kernel_on(target, operands, shape)
    assert text_of(module).count(f"custom_call @{target}") == 1
    assert not narrowed(module).extras.checks


def test_a_kernel_s_operand_that_may_be_wide_is_checked():
    module = kernel_on("tt.update_cache", lambda x, ids: (x, x, ids * ids), Shape(F32, X.shape))
    (check,) = narrowed(module).extras.checks
    assert "'tt.update_cache' does not fit 32 bits" in check.message
