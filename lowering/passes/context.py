"""What a pass is told, and where it says what it did."""

import collections
import enum
from dataclasses import dataclass, field
from typing import NamedTuple

from lowering.hlo.graph import Instruction
from lowering.hlo.module import Module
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
    OPTIMISED = "optimised"
    NOT_OPTIMISED = "not optimised"
    FELL_BACK = "fell back to the CPU"
    OVERFLOWED = "became infinite"


class Event(NamedTuple):
    action: Action
    opcode: str
    origin: Origin
    detail: str


class Mode(NamedTuple):
    """How the framework runs the program."""

    is_spmd: bool = False
    is_eager: bool = False


@dataclass
class Context:
    """One run of the passes over one module."""

    original: Module
    rules: frozenset[str]  # the names of the rules, limits and forms that are on
    profile: Profile
    downcast: bool = True
    mode: Mode = field(default_factory=Mode)
    verifies: bool = False  # after every pass
    events: collections.Counter[Event] = field(default_factory=collections.Counter)
    _origins: dict[bytes, Origin] = field(default_factory=dict)

    def origin(self, instruction: Instruction) -> Origin:
        if instruction.metadata not in self._origins:
            self._origins[instruction.metadata] = origin_of(instruction, self.original)
        return self._origins[instruction.metadata]

    def where(self, instruction: Instruction) -> str:
        """The end of an error message that points at the user's code."""
        origin = self.origin(instruction)
        return f"It comes from {origin}." if origin.line else "XLA_HLO_DEBUG=1 shows the line."

    def is_on(self, rule: Rule) -> bool:
        return rule.name in self.rules and (rule.applies_under_spmd or not self.mode.is_spmd)

    def record(self, action: Action, instruction: Instruction, detail: str = "") -> None:
        self.events[Event(action, instruction.opcode, self.origin(instruction), detail)] += 1
