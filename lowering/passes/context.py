"""What a pass is told, and where it says what it did."""

import collections
import enum
import itertools
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from lowering.hlo.graph import Instruction
from lowering.hlo.intervals import Range
from lowering.hlo.module import Check, Module, Subject
from lowering.hlo.origins import Origin, origin_of
from lowering.passes.rules import Rule
from lowering.profiles import Profile


class Action(enum.StrEnum):
    WIDE_TENSOR = "64-bit tensor"
    NARROWED = "narrowed"
    TWO_WORD = "two-word"
    CHECKED = "checked"
    DEMOTED = "demoted from f64"
    CAST = "cast"
    ROUNDED = "rounded"
    OPTIMISED = "optimised"
    NOT_OPTIMISED = "not optimised"
    FELL_BACK = "fell back to the CPU"
    OVERFLOWED = "became infinite"
    RECOMPILED = "recompiled"


class Event(NamedTuple):
    action: Action
    opcode: str
    origin: Origin
    detail: str


class Cause(enum.Enum):
    """Why a float64 loses its value, in a form that has only float32's range."""

    INFINITE = enum.auto()
    TINY = enum.auto()


class Loss(NamedTuple):
    cause: Cause
    origin: Origin = Origin()


class Mode(NamedTuple):
    """How the framework runs the program."""

    is_spmd: bool = False
    has_several_processes: bool = False
    # The interposer runs it, and so reads the checks' evidence and can store an output otherwise.
    is_interposed: bool = False
    keeps_random_bits: bool = False  # of XLA's own generator, which costs more than ours
    stores_float_sums: bool = False  # a float64 as two float32, as `xla-ext narrow --wide` does
    replica_count: int = 0  # or 0 if it is not known


class Sources(NamedTuple):
    """What a failure can spoil, as sets of bits: first the arguments, then what the collectives
    receive, and then the checks.
    """

    of_outputs: tuple[int, ...] = ()
    of_sent: int | None = None  # of what goes into the collectives, if there are any


@dataclass
class Context:
    """One run of the passes over one module."""

    original: Module
    rules: frozenset[str]  # the names of the rules, limits and forms that are on
    profile: Profile
    downcast: bool = True
    mode: Mode = field(default_factory=Mode)
    verifies: bool = False  # after every pass
    # The values that some int64 arguments are expected to have, by number; the rest may have any.
    # None keeps every array of the signature in one word, as `xla-ext narrow` does by default.
    seen: Mapping[int, Range] | None = None
    row_counts: Mapping[int, int] = field(default_factory=dict)  # of the arguments in row form

    # What the passes find. The ranges are those that the result accepts, and gives.
    argument_ranges: dict[int, Range] = field(default_factory=dict)
    output_ranges: dict[int, Range] = field(default_factory=dict)
    losses: list[Loss] = field(default_factory=list)
    events: collections.Counter[Event] = field(default_factory=collections.Counter)
    heap_bytes: int | None = None  # the most in one block of the backend's scratch memory
    sources: Sources = field(default_factory=Sources)
    _origins: dict[bytes, Origin] = field(default_factory=dict)
    _check_numbers: Iterator[int] = field(default_factory=itertools.count)

    def origin(self, instruction: Instruction) -> Origin:
        if instruction.metadata not in self._origins:
            self._origins[instruction.metadata] = origin_of(instruction, self.original)
        return self._origins[instruction.metadata]

    def where(self, instruction: Instruction) -> str:
        """The end of an error message that points at the user's code."""
        origin = self.origin(instruction)
        return f"It comes from {origin}." if origin.line else "XLA_HLO_DEBUG=1 shows the line."

    def new_check(
        self, message: str, source: Instruction, subject: Subject | None = None, mark: str = ""
    ) -> Check:
        return Check(message, None, subject, mark, self.origin(source), next(self._check_numbers))

    def is_on(self, rule: Rule) -> bool:
        return rule.name in self.rules and (rule.applies_under_spmd or not self.mode.is_spmd)

    def record(self, action: Action, instruction: Instruction, detail: str = "") -> None:
        self.events[Event(action, instruction.opcode, self.origin(instruction), detail)] += 1

    def record_loss(self, cause: Cause, constant: Instruction) -> None:
        self.losses.append(Loss(cause, self.origin(self._first_with_line(constant))))

    def _first_with_line(self, constant: Instruction) -> Instruction:
        """JAX gives a constant no line, so what is first computed from it stands in."""
        derived = {constant}
        for x in self.original.instructions():
            if x is constant or not derived.isdisjoint(x.operands):
                if self.origin(x).line:
                    return x
                derived.add(x)
        return constant
