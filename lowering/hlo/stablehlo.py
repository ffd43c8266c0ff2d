"""StableHLO and HLO text, to and from serialized HLO, through jaxlib 0.7.1 or later."""

import contextlib
import importlib
import io
import re
from collections.abc import Iterator
from typing import Any

from lowering.errors import LoweringError
from lowering.hlo import stablehlo_repairs as repairs
from lowering.hlo.codec import read_module, write_module
from lowering.hlo.mlir_ops import find
from lowering.hlo.shardy import from_tokens, regions, signatures, to_tokens

BYTECODE_MAGIC = b"ML\xefR"
_PRODUCER = re.compile(rb"StableHLO_v(\d+\.\d+\.\d+)")


def to_hlo(program: bytes) -> bytes:
    """`program` is text, bytecode or a portable artifact."""
    with _mlir() as converters:
        if (parsed := _parsed_if_shardy(program, converters)) is not None:
            to_tokens.remove_dialect(parsed)
            program = _bytecode(parsed)
        computation = converters.mlir_module_to_xla_computation(program, False, False)
        return bytes(computation.as_serialized_hlo_module_proto())


def from_hlo(
    module: bytes, like: bytes, types_compares: bool = True, generalizes_dots: bool = True
) -> bytes:
    """In the form of `like`; for a portable artifact, at its version too."""
    with _mlir() as converters:
        from jaxlib.mlir import ir

        if is_shardy := signatures.TABLE.encode() in module:
            module = write_module(regions.with_regions_as_calls(read_module(module)))
        parsed = ir.Module.parse(converters.hlo_to_stablehlo(repairs.composites_as_calls(module)))
        repairs.restore_composites(parsed)
        repairs.restore_chlo(parsed, like)
        repairs.drop_empty_tilings(parsed)
        if types_compares:
            repairs.type_compares(parsed)
        if generalizes_dots:
            repairs.generalize_dots(parsed)
        if is_shardy:
            from_tokens.restore_dialect(parsed)
            parsed.operation.verify()
        if version := _artifact_version(like):
            return bytes(converters.serialize_portable_artifact(_bytecode(parsed), version, True))
        return _bytecode(parsed) if like.startswith(BYTECODE_MAGIC) else str(parsed).encode()


def as_text(program: bytes) -> str:
    """StableHLO in any form, as text with no source lines."""
    with _mlir() as converters:
        return str(_parsed(program, converters))


def _parsed(program: bytes, converters: Any) -> Any:
    from jaxlib.mlir import ir

    if not _artifact_version(program):
        return ir.Module.parse(program)
    found = converters.deserialize_portable_artifact(program)
    return ir.Module.parse(found) if isinstance(found, str) else found  # as an older jaxlib gives


def _parsed_if_shardy(program: bytes, converters: Any) -> Any:
    if b"sdy" not in program:
        return None
    parsed = _parsed(program, converters)
    return parsed if find(parsed, "sdy.") else None


def parse_hlo_text(text: bytes) -> bytes:
    with _mlir():
        parsed = _hlo_bindings().hlo_module_from_text(text.decode())
        return bytes(parsed.as_serialized_hlo_module_proto())


def print_hlo_text(module: bytes) -> bytes:
    with _mlir():
        options = _hlo_bindings().HloPrintOptions()
        options.print_large_constants = True
        parsed = _hlo_bindings().HloModule.from_serialized_hlo_module_proto(module)
        return str(parsed.to_string(options)).encode()


def _hlo_bindings() -> Any:
    """Newer jaxlibs keep them in a module of their own."""
    older = importlib.import_module("jaxlib._jax")
    return older if hasattr(older, "HloModule") else importlib.import_module("jaxlib._hlo")


def _artifact_version(program: bytes) -> str | None:
    producer = _PRODUCER.search(program[:64]) if program.startswith(BYTECODE_MAGIC) else None
    return producer[1].decode() if producer else None


def _bytecode(module: Any) -> bytes:
    stream = io.BytesIO()
    module.operation.write_bytecode(stream)
    return stream.getvalue()


@contextlib.contextmanager
def _mlir() -> Iterator[Any]:
    try:
        from jaxlib import _jax
        from jaxlib.mlir import ir
        from jaxlib.mlir._mlir_libs import _jax_mlir_ext
        from jaxlib.mlir.dialects import chlo, mhlo, sdy, stablehlo
    except ImportError as error:
        raise LoweringError(
            "StableHLO and HLO text are converted with jaxlib 0.7.1 or later, which is missing "
            f"({error}); install xla-ext with its 'jax' extra"
        ) from error
    registry = ir.DialectRegistry()
    _jax_mlir_ext.register_dialects(registry)
    with ir.Context() as context:
        context.append_dialect_registry(registry)
        context.load_all_available_dialects()
        for register in (chlo.register_dialect, mhlo.register_mhlo_dialect, sdy.register_dialect):
            register(context)
        stablehlo.register_dialect(context)
        try:
            yield _jax.mlir
        except (ir.MLIRError, RuntimeError) as error:
            raise LoweringError(f"XLA cannot convert the program: {str(error)[:600]}") from None
