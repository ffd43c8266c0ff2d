"""What happens to each program that the framework compiles."""

import contextlib
import gc
from collections.abc import Iterator

from lowering.errors import LoweringError
from lowering.hlo import stablehlo
from lowering.hlo.codec import read_module, write_module
from lowering.hlo.dtypes import WIDE_FLOATS
from lowering.hlo.module import Module
from lowering.hlo.schema import ModuleProto, ModuleWithConfigProto
from lowering.passes.context import Action, Context
from lowering.passes.legalize import stablehlo_output
from lowering.passes.pipeline import run_passes
from lowering.passes.rehearsal import rehearse
from xla_ext._runtime import dump, notices, reports
from xla_ext._runtime.configuration import Configuration
from xla_ext._runtime.frontend import Frontend
from xla_ext._runtime.interposer.manifest import signature_in, write_manifest
from xla_ext._runtime.interposer.original_signature import with_original_signature


@contextlib.contextmanager
def _without_garbage_collection() -> Iterator[None]:
    """Graphs have no cycles, but building them would have Python walk the user's whole heap."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


@_without_garbage_collection()
def rewrite(
    configuration: Configuration, frontend: Frontend, code_format: str, code: bytes
) -> tuple[bytes, bytes, list[str]]:
    """The program for the backend, in the same format; its manifest; and warnings to give."""
    if code_format not in ("hlo", "mlir"):
        raise LoweringError(
            f"a program came in the format {code_format!r}; only hlo and mlir are known"
        )
    before = stablehlo.to_hlo(code) if code_format == "mlir" else code
    context = configuration.context_for(read_module(before), frontend.current_mode())
    with dump.dumping(
        configuration.settings.dump, before, context, frontend.hlo_as_text
    ) as dump_result:
        module = run_passes(context)
        after = write_module(module)
        dump_result(after)
    reports.record_program(context.events)
    if code_format == "mlir":
        after = stablehlo.from_hlo(after, like=code, **stablehlo_output.options(context))
        if context.is_on(rehearse.RULE):
            rehearse.check_stablehlo(after, context)
    warnings = _float64_warnings(context) if configuration.downcast else []
    return after, write_manifest(context.original, module), warnings


def describe(code_format: str, code: bytes, manifest: bytes) -> bytes:
    """A compiled program as the framework expects it."""
    if code_format == "hlo_with_config":
        whole = ModuleWithConfigProto.FromString(code)
    else:
        whole = ModuleWithConfigProto(
            hlo_module=stablehlo.to_hlo(code) if code_format == "mlir" else code
        )
    compiled = ModuleProto.FromString(whole.hlo_module)
    return with_original_signature(compiled, whole.config, signature_in(manifest))


def _float64_warnings(context: Context) -> list[str]:
    """Python scalars come as float64 too, but they have no dimensions and are never stored."""
    conditions = {
        notices.FLOAT64: _stores_float64_array(context.original),
        notices.INFINITE: any(event.action is Action.OVERFLOWED for event in context.events),
    }
    return [message for message, holds in conditions.items() if holds]


def _stores_float64_array(module: Module) -> bool:
    return any(leaf.dims and leaf.dtype in WIDE_FLOATS for leaf in module.entry.root.shape.leaves())
