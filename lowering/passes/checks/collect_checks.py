"""Gathers every check's result, from inside loops and branches too, into one last output."""

import dataclasses
from typing import TypeAlias

from lowering.errors import LoweringError
from lowering.hlo import build, signature
from lowering.hlo.dtypes import PRED, S32
from lowering.hlo.graph import Computation, Instruction, full
from lowering.hlo.module import Check, Module
from lowering.hlo.rewrite import substitute
from lowering.hlo.shapes import Shape, tuple_shape
from lowering.passes.checks.guards import GUARD
from lowering.passes.context import Context

# For each check, a scalar that is true if it failed.
Failures: TypeAlias = dict[Check, Instruction]

# What a failed check gives; the interposer has the same number. A compile-only run leaves junk in
# its outputs, which must not pass for a failure. bf16 holds this exactly, should it pass through.
FAILED = 0xB50000
_PASSED = full((), False, PRED)


def run(module: Module, context: Context) -> Module:
    checks_in: dict[Computation, list[Check]] = {}
    for computation in module.entry.with_callees():
        own = [_check_of(x) for x in computation.instructions if x.opcode == GUARD]
        inner = [check for callee in computation.callees for check in checks_in[callee]]
        checks_in[computation] = list(dict.fromkeys(own + inner))
    if not checks_in[module.entry]:
        return module
    entry, failures = _Collector(checks_in).strip(module.entry, module.entry.parameters)
    failed = build.stack(list(failures.values()))
    status = build.select(failed, full(failed.dims, FAILED, S32), 0)
    extras = dataclasses.replace(module.extras, checks=tuple(failures))
    return signature.with_more_outputs(Module(entry, module.header, extras), [status], [None])


def _check_of(guard: Instruction) -> Check:
    fields = guard.attributes
    return Check(fields.backend_config.decode(), next(iter(fields.dimensions), None))


def _merge(failures: Failures, more: Failures) -> None:
    for check, failed in more.items():
        failures[check] = failures[check] | failed if check in failures else failed


@dataclasses.dataclass
class _Collector:
    checks_in: dict[Computation, list[Check]]

    def strip(
        self, computation: Computation, arguments: tuple[Instruction, ...]
    ) -> tuple[Computation, Failures]:
        """`computation` on `arguments` without its guards, and what they found."""
        failures: Failures = {}

        def replacement(x: Instruction) -> Instruction | None:
            if x.opcode == GUARD:
                _merge(failures, {_check_of(x): x.operands[1]})
                return x.operands[0]
            checks = list(dict.fromkeys(c for body in x.called for c in self.checks_in[body]))
            if not checks:
                return None
            if x.opcode == "while":
                result, *failed = self._loop(x, checks)
            elif x.attributes.is_composite:
                result, *failed = self._beside_composite(x, checks)
            elif x.opcode in ("call", "conditional"):
                result, *failed = self._branches(x, checks)
            else:
                raise LoweringError(f"cannot run a check inside {x!r}: {checks[0].message}")
            _merge(failures, dict(zip(checks, failed, strict=True)))
            return result

        return substitute(computation, arguments, replacement), failures

    def _beside_composite(self, x: Instruction, checks: list[Check]) -> list[Instruction]:
        """A backend runs its own kernel in place of the body, so the checks are made outside."""
        (body,) = x.called
        failures = self.strip(body, x.operands)[1]
        kept = x.replace(called=[self.strip(body, body.parameters)[0]])
        return [kept, *(failures[check] for check in checks)]

    def _branches(self, x: Instruction, checks: list[Check]) -> list[Instruction]:
        def reporting(branch: Computation) -> Computation:
            stripped, failures = self.strip(branch, branch.parameters)
            failed = [failures.get(check, _PASSED) for check in checks]
            return dataclasses.replace(stripped, root=build.make_tuple([stripped.root, *failed]))

        called = [reporting(branch) for branch in x.called]
        joined = x.replace(shape=called[0].root.shape, called=called)
        return build.elements(joined.annotated(x.metadata, None))

    def _loop(self, loop: Instruction, checks: list[Check]) -> list[Instruction]:
        """Carries the failures beside the state. The condition is checked on every state."""
        body, condition = loop.called
        state = build.parameter(0, tuple_shape([loop.shape] + [Shape(PRED)] * len(checks)))
        original, *so_far = build.elements(state)

        def carrying(value: Instruction, failures: Failures) -> Instruction:
            _merge(failures, self.strip(condition, (value,))[1])
            return build.make_tuple([value, *(failures.get(c, _PASSED) for c in checks)])

        stepped, failures = self.strip(body, (original,))
        _merge(failures, dict(zip(checks, so_far, strict=True)))
        tested, _ = self.strip(condition, (original,))
        called = [
            Computation(body.name, (state,), carrying(stepped.root, failures), stepped.effects),
            dataclasses.replace(tested, parameters=(state,)),
        ]
        start = carrying(loop.operands[0], {})
        longer = loop.replace(shape=state.shape, operands=[start], called=called)
        return build.elements(longer.annotated(loop.metadata, None))
