"""The named rules of the passes, and when each is on."""

from collections.abc import Collection
from typing import NamedTuple

from lowering.profiles import Profile, ProfileError

# Not for XLA_EXT_DISABLE: one has a variable of its own, and the other follows torch_xla's mode.
DOWNCAST = "downcast"
SPLIT_ARRAYS = "split_arrays"

BOUNDS_CHECK = "bounds_check"
OVERFLOW_CHECK = "overflow_check"
FLOAT64_CHECK = "float64_check"
FREQUENT_IDS = "frequent_ids"
IN_RANGE_WRITES = "in_range_writes"
REHEARSAL = "rehearsal"
COLLECTIVE_CHANNELS = "collective_channels"
SPARSE_UPDATE = "sparse_update"
COMPACT_GRADIENT = "compact_gradient"
CPU_FORMS = "cpu_forms"
TYPED_COMPARES = "typed_compares"


class Switch(NamedTuple):
    effect: str
    default: str


SWITCHES = {
    BOUNDS_CHECK: Switch("raises for an index out of range", "with the interposer"),
    OVERFLOW_CHECK: Switch("raises for a stored int64 that does not fit 32 bits", "with downcast"),
    FLOAT64_CHECK: Switch(
        "raises when a float64 of 2**24 or more is cast to an integer", "with downcast"
    ),
    FREQUENT_IDS: Switch(
        "sums equal ids' gradients in f32 before a low-precision embedding backward",
        "where the profile limits that kernel",
    ),
    IN_RANGE_WRITES: Switch(
        "keeps every scatter's writes inside its tensor", "where the backend does not skip others"
    ),
    COLLECTIVE_CHANNELS: Switch(
        "numbers collectives, without which replicas on a CPU miss each other",
        "with the interposer, on a CPU",
    ),
    SPARSE_UPDATE: Switch(
        "adds a lookup's gradient into the table in place, and never builds the dense one",
        "with the interposer, unless the profile limits embedding backward",
    ),
    COMPACT_GRADIENT: Switch(
        "builds a large low-precision table's gradient without an f32 copy of the table",
        "with the interposer, unless the profile limits embedding backward",
    ),
    CPU_FORMS: Switch(
        "gives lookups, row scatters and checks the forms that XLA's CPU backend runs fastest",
        "with the interposer, on a CPU that rehearses nothing",
    ),
    TYPED_COMPARES: Switch(
        "marks StableHLO's integer compares as signed or unsigned, without which they fold wrongly",
        "with the interposer",
    ),
    REHEARSAL: Switch(
        "rejects what the profile's backend would reject, and rounds what it would round",
        "on a CPU, with a profile that has limits or gaps",
    ),
}


def rules_for(
    profile: Profile,
    downcast: bool,
    on_cpu: bool,
    disable: Collection[str] = (),
    enable: Collection[str] = (),
    always_interpose: bool = False,
) -> dict[str, bool]:
    """Every rule's name, and whether it is on. If none is, programs need no pass."""
    for limit in profile.limits:
        if limit.name in (*SWITCHES, DOWNCAST, SPLIT_ARRAYS):
            raise ProfileError(f"the limit {limit.name!r} has the name of a rule; rename it")
    limits_gradient = any(
        (limit.op, limit.operand) == ("embedding_backward", "gradient")
        and limit.name not in disable
        for limit in profile.limits
    )

    names = [*(limit.name for limit in profile.limits), *(gap.form for gap in profile.gaps)]

    def chosen(defaults: dict[str, bool]) -> dict[str, bool]:
        return {
            name: name in enable or (on and name not in disable) for name, on in defaults.items()
        }

    needed = chosen(
        {
            OVERFLOW_CHECK: downcast,
            FLOAT64_CHECK: downcast,
            FREQUENT_IDS: limits_gradient,
            IN_RANGE_WRITES: not profile.skips_out_of_range_writes,
            REHEARSAL: on_cpu and (bool(names) or not profile.has_64_bit_types),
            **dict.fromkeys(names, True),
        }
    )
    interposes = (
        downcast or always_interpose or any(needed.values()) or bool({*enable} & {*SWITCHES})
    )
    scatters_freely = interposes and not limits_gradient
    alongside = {
        BOUNDS_CHECK: interposes,
        COLLECTIVE_CHANNELS: interposes and on_cpu,
        SPARSE_UPDATE: scatters_freely,
        COMPACT_GRADIENT: scatters_freely,
        CPU_FORMS: interposes and on_cpu and not names,
        TYPED_COMPARES: interposes,
    }
    return chosen(alongside) | needed
