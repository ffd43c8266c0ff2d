"""The forms of each op that are compared. An op's last case is its most demanding one."""

from xla_ext._verify.cases import arithmetic, images, lookups, sequences

CASES = [
    case
    for module in (lookups, arithmetic, sequences, images)
    for family in module.FAMILIES
    for case in family()
]
