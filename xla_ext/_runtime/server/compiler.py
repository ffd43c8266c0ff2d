"""What happens to each program that the framework compiles. It keeps no state of its own."""

import collections
import dataclasses
import functools
import pickle
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from lowering.errors import LoweringError
from lowering.hlo import build, stablehlo
from lowering.hlo.codec import host_program_shape, read_module, write_module
from lowering.hlo.intervals import Range
from lowering.hlo.module import Extras, Module
from lowering.hlo.origins import Origin, origin_of
from lowering.hlo.schema import ProgramShapeProto
from lowering.hlo.signature import argument_leaves, is_tupled
from lowering.passes.context import Event, Loss, Mode
from lowering.passes.legalize import stablehlo_output
from lowering.passes.pipeline import FOR_SPEED, run_passes
from lowering.passes.rehearsal import rehearse
from lowering.passes.sparse import stored_rows
from xla_ext._runtime import recompiles
from xla_ext._runtime.configuration import Configuration
from xla_ext._runtime.interposer.fields import Fields
from xla_ext._runtime.server import (
    compile_options,
    original_signature,
    output_shardings,
    variants,
)
from xla_ext._runtime.server.executable_cache import Cache
from xla_ext._runtime.server.manifest import manifest_of


class Job(NamedTuple):
    """A program as the framework gave it, and all that decides what it becomes."""

    code_format: str
    code: bytes
    options: bytes
    configuration: Configuration
    mode: Mode
    cache: Cache | None

    def plain(self) -> "Job":
        """For a second try, without the rules that only make a program faster."""
        if self.configuration.settings.is_under_test:
            raise LoweringError("a test must see the first try's error")
        rules = self.configuration.rules | {rule.name: False for rule in FOR_SPEED}
        return self._replace(configuration=dataclasses.replace(self.configuration, rules=rules))

    def as_hlo(self) -> bytes:
        if self.code_format not in ("hlo", "mlir"):
            raise LoweringError(
                f"a program came in the format {self.code_format!r}; only hlo and mlir are known"
            )
        return stablehlo.to_hlo(self.code) if self.code_format == "mlir" else self.code


class Variant(NamedTuple):
    code: bytes
    options: bytes
    manifest: dict[str, Any]
    original: Module
    hlo: bytes
    events: collections.Counter[Event]
    losses: list[Loss]


class _Recipe(NamedTuple):
    """What the interposer keeps of a variant for us, and hands back."""

    signature: bytes  # the original's
    extras: Extras
    job: Job | None  # if another program may be made from it
    accepted: Mapping[int, Range]
    variant_count: int  # so far, of those that differ in their ranges


def first_variant(job: Job, hlo: bytes, live_buffers: Fields) -> Variant:
    module = read_module(hlo)
    seen = variants.guess(argument_leaves(module.entry), live_buffers, job.mode.is_spmd)
    return _variant(job, module, seen, count=1)


def job_of(recipe: bytes) -> Job:
    job = _recipe(recipe).job
    if job is None:
        raise LoweringError("a program that takes any values was asked for a variant")
    return job


def next_variant(
    pickled: bytes,
    ranges: Sequence[Range],
    row_counts: Mapping[int, int],
    compiled: tuple[str, bytes],
    plainly: bool,
) -> Variant:
    """The recipe is the latest variant's. The first one comes as the backend has `compiled` it."""
    recipe, job = _recipe(pickled), job_of(pickled)
    job = job.plain() if plainly else job
    module = read_module(job.as_hlo())
    if job.mode.is_spmd:
        first = original_signature.read_compiled(*compiled)[0]
        module, options = output_shardings.pinned(module, job.options, first)
        job = job._replace(options=options)
    seen, count = recipe.accepted, recipe.variant_count
    if plainly and row_counts:
        raise LoweringError("arguments in row form need the rules for tables")
    if job.mode.is_spmd or not variants.accepts(seen, ranges):
        seen = variants.widened(argument_leaves(module.entry), seen, ranges, count)
        count += 1
    variant = _variant(job, module, seen, count, row_counts)
    variant.events[_why_another(module, recipe.accepted, ranges, row_counts)] += 1
    return variant


def _why_another(
    module: Module,
    accepted: Mapping[int, Range],
    ranges: Sequence[Range],
    row_counts: Mapping[int, int],
) -> Event:
    grown = [n for n in accepted if not variants.accepts({n: accepted[n]}, ranges)]
    cause = recompiles.Cause.ROWS if row_counts and not grown else recompiles.Cause.RANGE
    numbers, parameters = grown or [*row_counts], module.entry.parameters
    is_known = numbers and not is_tupled(module.entry)
    return recompiles.event(
        cause, origin_of(parameters[numbers[0]], module) if is_known else Origin()
    )


def densifier(recipe: bytes, output: int, row_count: int) -> Variant:
    """The program that builds the dense array for an output in row form."""
    job = job_of(recipe)
    whole = [*read_module(job.as_hlo()).entry.root.shape.leaves()][output]
    shapes = stored_rows.shapes_of(whole, row_count)
    dense = functools.partial(stored_rows.dense, whole.dims[0])
    return _variant(job, Module(build.computation("dense", shapes, dense)), {}, count=1)


def describe(code_format: str, code: bytes, pickled: bytes) -> tuple[bytes, bool]:
    """A compiled program as the framework expects it, and whether it can be launched."""
    recipe = _recipe(pickled)
    compiled, config = original_signature.read_compiled(code_format, code)
    signature = ProgramShapeProto.FromString(recipe.signature)
    is_usable = output_shardings.are_alike(compiled, signature, recipe.extras.split_outputs)
    has_rows = bool(recipe.extras.row_outputs)
    return original_signature.with_original_signature(
        compiled, config, signature, has_rows
    ), is_usable


def _recipe(pickled: bytes) -> _Recipe:
    recipe: _Recipe = pickle.loads(pickled)
    return recipe


def _variant(
    job: Job,
    original: Module,
    seen: Mapping[int, Range],
    count: int,
    row_counts: Mapping[int, int] | None = None,
) -> Variant:
    original = output_shardings.with_fixed_arguments(original, job.options)
    context = job.configuration.context_for(original, job.mode, seen)
    context.row_counts = row_counts or {}
    module = run_passes(context)
    code = hlo = write_module(module)
    if job.code_format == "mlir":
        code = stablehlo.from_hlo(hlo, like=job.code, **stablehlo_output.options(context))
        if context.is_on(rehearse.RULE):
            rehearse.check_stablehlo(code, context)
    split_outputs, accepted = module.extras.split_outputs, context.argument_ranges
    least_in_rows = stored_rows.least_elements_for_a_variant(context)
    has_rows = module.extras.row_outputs or least_in_rows
    kept = job if accepted or has_rows or (job.mode.is_spmd and split_outputs) else None
    signature = host_program_shape(original).SerializeToString()
    private = pickle.dumps(_Recipe(signature, module.extras, kept, accepted, count))
    manifest = manifest_of(context, module, private, least_in_rows)
    options = compile_options.fitted(job.options, original, module, job.configuration.on_cpu)
    if context.heap_bytes:
        options = compile_options.with_heaps_of(options, context.heap_bytes)
    return Variant(code, options, manifest, original, hlo, context.events, context.losses)
