"""What happens to each program that torch_xla compiles."""

import contextlib
import gc
from collections.abc import Iterator

import torch_xla

from lowering.errors import LoweringError
from lowering.hlo import stablehlo
from lowering.hlo.codec import read_module, write_module
from lowering.hlo.dtypes import WIDE_FLOATS
from lowering.hlo.module import Module
from lowering.hlo.schema import ModuleProto, ModuleWithConfigProto
from lowering.passes.context import Action, Context
from lowering.passes.pipeline import run_passes
from lowering.passes.rehearsal.driver import check_stablehlo
from lowering.passes.switches import COLLECTIVE_CHANNELS, CPU_FORMS, REHEARSAL, SPLIT_ARRAYS
from xla_ext import _dump, _report, _warnings
from xla_ext._configuration import Configuration
from xla_ext.interposer.disguise import disguised
from xla_ext.interposer.manifest import original_signature, write_manifest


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
def rewrite(configuration: Configuration, form: str, code: bytes) -> tuple[bytes, bytes, list[str]]:
    """The program for the backend, in the same form; its manifest; and warnings to give."""
    if form not in ("hlo", "mlir"):
        raise LoweringError(f"a program came in the format {form!r}; only hlo and mlir are known")
    before = stablehlo.to_hlo(code) if form == "mlir" else code
    context = Context(
        read_module(before), _in_this_mode(configuration.active), configuration.profile
    )
    with _dump.dumping(configuration.settings.dump, before, context) as dump_result:
        module = run_passes(context)
        after = write_module(module)
        dump_result(after)
    _report.record_program(context.events)
    if form == "mlir":
        after = stablehlo.from_hlo(after, like=code, **context.stablehlo_options)
        if REHEARSAL in context.rules:
            check_stablehlo(after, context)
    warnings = _float64_warnings(context) if configuration.downcast else []
    return after, write_manifest(context.original, module), warnings


def disguise(form: str, code: bytes, manifest: bytes) -> bytes:
    if form == "hlo_with_config":
        whole = ModuleWithConfigProto.FromString(code)
    else:
        whole = ModuleWithConfigProto(hlo_module=stablehlo.to_hlo(code) if form == "mlir" else code)
    compiled = ModuleProto.FromString(whole.hlo_module)
    return disguised(compiled, whole.config, original_signature(manifest))


def _in_this_mode(rules: frozenset[str]) -> frozenset[str]:
    if torch_xla.runtime.is_spmd():
        # A channel would make a collective span the partitions, reshapes would hinder sharding, and
        # nothing would make an array and its excess shard alike.
        return rules - {COLLECTIVE_CHANNELS, CPU_FORMS}
    return rules | {SPLIT_ARRAYS} if torch_xla.experimental.is_eager_mode() else rules


def _float64_warnings(context: Context) -> list[str]:
    """Python scalars come as float64 too, but they have no dimensions and are never stored."""
    conditions = {
        _warnings.FLOAT64: _stores_float64_array(context.original),
        _warnings.INFINITE: any(event.action is Action.OVERFLOWED for event in context.events),
    }
    return [message for message, holds in conditions.items() if holds]


def _stores_float64_array(module: Module) -> bool:
    return any(leaf.dims and leaf.dtype in WIDE_FLOATS for leaf in module.entry.root.shape.leaves())
