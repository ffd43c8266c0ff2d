"""The passes in the order in which they run, with the reasons for it, and all their rules."""

from collections.abc import Callable, Collection
from typing import NamedTuple

from lowering.errors import LoweringError
from lowering.hlo.module import Module
from lowering.hlo.verifier import Verifier
from lowering.passes.checks import bounds_check, collect_checks, manual_regions
from lowering.passes.context import Context
from lowering.passes.cpu import (
    call_loops,
    collective_channels,
    cpu_forms,
    in_place_tables,
    lasting_barriers,
    plain_reads,
    short_fusions,
    short_keys,
    small_heaps,
    tiled_updates,
)
from lowering.passes.expand import expand_floats, slices
from lowering.passes.legalize import (
    decompose,
    fit_limits,
    report_rounding,
    separate_regions,
    shared_trees,
    simplify,
    stablehlo_output,
)
from lowering.passes.legalize.limits import exact_integers, exact_kernels, frequent_ids
from lowering.passes.narrow import (
    float64_check,
    float_bits,
    float_forms,
    float_pairs,
    float_signature,
    narrow_floats,
    narrow_integers,
    threefry,
    verify_narrowed,
    wide_top_k,
)
from lowering.passes.prepare import (
    choose_ranges,
    find_nans,
    inline_calls,
    list_devices,
    mixed_products,
    report_wide_tensors,
    zero_tokens,
)
from lowering.passes.rehearsal import rehearse
from lowering.passes.rules import Rule, Situation
from lowering.passes.sparse import compact_gradient, sparse_update, stored_rows
from lowering.profiles import ProfileError


class Pass(NamedTuple):
    run: Callable[[Module, Context], Module]
    rule: Rule | None = None
    needs_downcast: bool = False

    @property
    def name(self) -> str:
        return self.run.__module__.rpartition(".")[2]

    def is_on(self, context: Context) -> bool:
        is_wanted = self.rule is None or context.is_on(self.rule)
        return is_wanted and (context.downcast or not self.needs_downcast)


PASSES = (
    # Prepare. Every analysis is sharper once it sees through calls.
    Pass(inline_calls.run),
    Pass(report_wide_tensors.run),
    Pass(list_devices.run),
    Pass(find_nans.run, find_nans.RULE),
    Pass(mixed_products.run, mixed_products.RULE),
    Pass(zero_tokens.run, zero_tokens.RULE),
    Pass(choose_ranges.run, needs_downcast=True),
    # Checks are written on the program's own 64-bit values, and narrowed along with them.
    Pass(bounds_check.run, bounds_check.RULE),
    Pass(float64_check.run, float64_check.RULE, needs_downcast=True),
    # Narrow. Each of these writes what a later one removes: complex128, float64, 64-bit integers.
    Pass(short_keys.run, cpu_forms.RULE, needs_downcast=True),
    Pass(wide_top_k.run, needs_downcast=True),
    Pass(threefry.run, needs_downcast=True),
    Pass(float_signature.run, needs_downcast=True),
    Pass(expand_floats.run, needs_downcast=True),
    Pass(float_bits.run, needs_downcast=True),
    Pass(float_pairs.run, float_forms.PAIRS, needs_downcast=True),
    Pass(narrow_integers.run, needs_downcast=True),
    Pass(narrow_floats.run, needs_downcast=True),
    # Sparse. These know only 32-bit ids, and must see a scatter before a limit casts it.
    Pass(sparse_update.run, sparse_update.RULE),
    Pass(compact_gradient.run, compact_gradient.RULE),
    # Fitting a limit may add checks and collectives, so it comes before both are finished.
    Pass(fit_limits.run),
    # A table must be in its last type before a branch takes it.
    Pass(in_place_tables.run, cpu_forms.RULE),
    # These move checks, so they come before the checks become an output.
    Pass(manual_regions.run),
    Pass(plain_reads.run, cpu_forms.RULE),
    Pass(collect_checks.run),
    # It joins arrays, which would then spoil each other if the checks were not collected yet.
    Pass(collective_channels.run, collective_channels.RULE),
    # It must not meet a guard, whose check it might drop along with an idle value.
    Pass(simplify.run, simplify.RULE),
    # It joins arrays too, and must see each sum before it becomes a tree.
    Pass(shared_trees.run, shared_trees.RULE),
    # Every earlier pass may write a form that the backend lacks, and so may the checks' output.
    Pass(decompose.run),
    Pass(simplify.run, simplify.RULE),
    Pass(report_rounding.run),
    # It knows a table by its write, which the tiles will hide.
    Pass(small_heaps.run, cpu_forms.RULE),
    # The next two write barriers that need not last.
    Pass(lasting_barriers.run, lasting_barriers.RULE),
    Pass(tiled_updates.run, cpu_forms.RULE),
    Pass(cpu_forms.run, cpu_forms.RULE),
    # The judges see just what the backend will.
    Pass(rehearse.run, rehearse.RULE),
    Pass(verify_narrowed.run, needs_downcast=True),
    # No vendor sees these loops, so they come after the judges.
    Pass(call_loops.run, call_loops.RULE),
    # A rehearsal's errors lengthen chains too.
    Pass(short_fusions.run, short_fusions.RULE),
    # Any pass may share a constant.
    Pass(separate_regions.run),
)

RULES = (
    *dict.fromkeys(each.rule for each in PASSES if each.rule),
    # These change how a pass works.
    bounds_check.OF_INDEX_COPY,
    float_forms.SINGLE,
    slices.RULE,
    narrow_integers.OVERFLOW_CHECK,
    stored_rows.RULE,
    exact_kernels.RULE,
    frequent_ids.RULE,
    exact_integers.FLOAT32_CHECK,
    *decompose.RULES,
    stablehlo_output.TYPED_COMPARES,
)
# No result depends on these, but for the order of a sum.
FOR_SPEED = (
    simplify.RULE,
    shared_trees.RULE,
    sparse_update.RULE,
    stored_rows.RULE,
    compact_gradient.RULE,
    cpu_forms.RULE,
)


def choose_rules(situation: Situation, enabled: Collection[str] = ()) -> dict[str, bool]:
    """Each rule, limit and form by name, and whether it is on. With none, programs need no pass."""
    profile = situation.profile
    for limit in profile.limits:
        if any(limit.name == rule.name for rule in RULES):
            raise ProfileError(f"the limit {limit.name!r} has the name of a rule; rename it")
    of_profile = [*(limit.name for limit in profile.limits), *(gap.form for gap in profile.gaps)]

    def chosen(situation: Situation) -> dict[str, bool]:
        defaults = {rule.name: rule.default.holds(situation) for rule in RULES}
        return {
            name: name in enabled or (is_on and name not in situation.disabled)
            for name, is_on in (defaults | dict.fromkeys(of_profile, True)).items()
        }

    is_interposed = situation.is_interposed or situation.downcast or any(chosen(situation).values())
    return chosen(situation._replace(is_interposed=is_interposed))


def run_passes(context: Context) -> Module:
    module = context.original
    verifier = Verifier(module) if context.verifies else None
    for each in PASSES:
        if not each.is_on(context):
            continue
        module = each.run(module, context)
        if verifier and (problem := verifier.problem_in(module)):
            raise LoweringError(
                f"the pass {each.name} broke the program, which is a fault in xla-ext: {problem}"
            )
    return module
