"""Puts back what XLA's conversion from HLO to StableHLO loses. Call these in an MLIR context."""

import functools
from typing import Any

from lowering.hlo.mlir_ops import attribute_names, find, made_before, replace
from lowering.hlo.schema import ModuleProto

_FRONTEND = "mhlo.frontend_attributes"
_COMPOSITE_NAME = "composite.name"
_RENAMED = {"mhlo.topk": "chlo.top_k"}


def composites_as_calls(module: bytes) -> bytes:
    """XLA makes an invalid op of a composite with several results, but converts a call well."""
    if _COMPOSITE_NAME.encode() not in module:
        return module
    proto = ModuleProto.FromString(module)
    for computation in proto.computations:
        for instruction in computation.instructions:
            instruction.is_composite = False
    return bytes(proto.SerializeToString())


def restore_composites(module: Any) -> None:
    from jaxlib.mlir import ir

    for call in find(module, "func.call"):
        attributes = {name: call.attributes[name] for name in attribute_names(call)}
        notes = {entry.name: entry.attr for entry in attributes.pop(_FRONTEND, ())}
        if _COMPOSITE_NAME not in notes:
            continue
        version = int(notes.pop("composite.version").value)
        attributes["decomposition"] = attributes.pop("callee")
        attributes["name"] = notes.pop(_COMPOSITE_NAME)
        attributes["version"] = ir.Attribute.parse(f"{version} : i32")
        options = notes.pop("composite.attributes").value
        attributes["composite_attributes"] = ir.Attribute.parse(options)
        if notes:
            attributes[_FRONTEND] = ir.DictAttr.get(notes)
        _replace(call, "stablehlo.composite", attributes)


def restore_chlo(module: Any, original: bytes) -> None:
    """CHLO's ops come back in XLA's own dialect, which other compilers do not know."""
    for op in find(module, "mhlo."):
        name = _RENAMED.get(op.name, op.name.replace("mhlo", "chlo"))
        attributes = {key: op.attributes[key] for key in attribute_names(op)}
        if name.encode() in original and attributes.pop("largest", True):
            _replace(op, name, attributes)


def _replace(op: Any, name: str, attributes: dict[str, Any]) -> None:
    types = [result.type for result in op.results]
    replace(op, made_before(op, name, types, op.operands, attributes).results)


def drop_empty_tilings(module: Any) -> None:
    """A newer XLA writes them, and an older plugin's version of StableHLO has no such attribute."""
    for call in find(module, "stablehlo.custom_call"):
        name = "result_tilings"
        if name in attribute_names(call) and not any(map(len, call.attributes[name])):
            del call.attributes[name]


def type_compares(module: Any) -> None:
    """StableHLO's constant folder takes integers for unsigned unless the compare says otherwise."""
    from jaxlib.mlir import ir
    from jaxlib.mlir.dialects import stablehlo

    for compare in find(module, "stablehlo.compare"):
        element = compare.operands[0].type.element_type
        if isinstance(element, ir.IntegerType):
            kind = "UNSIGNED" if element.is_unsigned or element.width == 1 else "SIGNED"
            compare.attributes["compare_type"] = stablehlo.ComparisonTypeAttr.get(kind)


def generalize_dots(module: Any) -> None:
    """A plain matrix product comes back as the deprecated `dot`, which not every compiler takes."""
    from jaxlib.mlir import passmanager

    _register_passes()
    pipeline = "builtin.module(func.func(stablehlo-legalize-deprecated-ops{fail-on-unused=false}))"
    passmanager.PassManager.parse(pipeline).run(module.operation)


@functools.cache
def _register_passes() -> None:
    from jaxlib.mlir.dialects import stablehlo

    stablehlo.register_stablehlo_passes()
