"""StableHLO and HLO text, to and from serialized HLO, through jaxlib."""

import contextlib
import io
import re
from collections.abc import Iterator
from typing import Any

from lowering.errors import LoweringError

BYTECODE_MAGIC = b"ML\xefR"
_PRODUCER = re.compile(rb"StableHLO_v(\d+\.\d+\.\d+)")


def to_hlo(program: bytes) -> bytes:
    """`program` is text, bytecode or a portable artifact."""
    with _mlir() as (converters, context):
        if _artifact_version(program):
            module = converters.deserialize_portable_artifact(program, context)
            program = _bytecode(module)
        computation = converters.mlir_module_to_xla_computation(program, False, False)
        return bytes(computation.as_serialized_hlo_module_proto())


def from_hlo(module: bytes, like: bytes) -> bytes:
    """In the form of `like`; for a portable artifact, at its version too."""
    with _mlir() as (converters, _):
        from jaxlib.mlir import ir

        parsed = ir.Module.parse(converters.hlo_to_stablehlo(module))
        if version := _artifact_version(like):
            return bytes(converters.serialize_portable_artifact(parsed, version, True))
        return _bytecode(parsed) if like.startswith(BYTECODE_MAGIC) else str(parsed).encode()


def parse_hlo_text(text: bytes) -> bytes:
    with _mlir():
        from jaxlib import _hlo

        return bytes(_hlo.hlo_module_from_text(text.decode()).as_serialized_hlo_module_proto())


def print_hlo_text(module: bytes) -> bytes:
    with _mlir():
        from jaxlib import _hlo

        options = _hlo.HloPrintOptions()
        options.print_large_constants = True
        parsed = _hlo.HloModule.from_serialized_hlo_module_proto(module)
        return str(parsed.to_string(options)).encode()


def _artifact_version(program: bytes) -> str | None:
    producer = _PRODUCER.search(program[:64]) if program.startswith(BYTECODE_MAGIC) else None
    return producer[1].decode() if producer else None


def _bytecode(module: Any) -> bytes:
    stream = io.BytesIO()
    module.operation.write_bytecode(stream)
    return stream.getvalue()


@contextlib.contextmanager
def _mlir() -> Iterator[tuple[Any, Any]]:
    try:
        from jaxlib import _jax
        from jaxlib.mlir import ir
        from jaxlib.mlir._mlir_libs import _jax_mlir_ext
        from jaxlib.mlir.dialects import chlo, mhlo, stablehlo
    except ImportError as error:
        raise LoweringError(
            "StableHLO and HLO text are converted with jaxlib, which is missing or too old "
            f"({error}); install xla-ext with its 'jax' extra"
        ) from error
    registry = ir.DialectRegistry()
    _jax_mlir_ext.register_dialects(registry)
    with ir.Context() as context:
        context.append_dialect_registry(registry)
        context.load_all_available_dialects()
        for register in (chlo.register_dialect, mhlo.register_mhlo_dialect):
            register(context)
        stablehlo.register_dialect(context)
        try:
            yield _jax.mlir, context
        except (ir.MLIRError, RuntimeError) as error:
            raise LoweringError(f"XLA cannot convert the program: {str(error)[:600]}") from None
