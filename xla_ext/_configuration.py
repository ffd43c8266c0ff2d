"""What the settings come to on a given device."""

from collections.abc import Collection
from dataclasses import dataclass

from lowering import passes
from lowering.profiles import Profile, profile_for_device
from xla_ext._settings import Settings, require_known
from xla_ext._version import __version__


@dataclass(frozen=True)
class Configuration:
    settings: Settings
    profile: Profile
    downcast: bool
    rules: dict[str, bool]  # each named rule of the passes, and whether it is on

    @property
    def needs_interposer(self) -> bool:
        return self.downcast or any(self.rules.values()) or self.settings.dump is not None

    @property
    def active(self) -> frozenset[str]:
        names = {name for name, is_on in self.rules.items() if is_on}
        return frozenset(names | {passes.DOWNCAST} if self.downcast else names)

    @property
    def cache_tag(self) -> str:
        """Everything that a rewritten program depends on, besides the original."""
        return f"xla-ext {__version__} {sorted(self.active)} {self.profile}"


def configure(settings: Settings, device: str) -> Configuration:
    profile = profile_for_device(device)
    downcast = not profile.has_64_bit_types if settings.downcast is None else settings.downcast
    rules = {
        name: name not in settings.disable and (downcast or name in settings.enable)
        for name in passes.CHECKS
    }
    return Configuration(settings, profile, downcast, rules)


def require_known_rules(settings: Settings, names: Collection[str]) -> None:
    for variable, given in (("DISABLE", settings.disable), ("ENABLE", settings.enable)):
        for name in sorted(given):
            require_known(name, sorted(names), f"XLA_EXT_{variable} names no rule {name!r}")
