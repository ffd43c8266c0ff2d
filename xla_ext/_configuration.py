"""What the settings come to on a given device."""

from collections.abc import Collection
from dataclasses import dataclass

from lowering import profiles
from lowering.passes import switches
from xla_ext._settings import SettingError, Settings, require_known


@dataclass(frozen=True)
class Configuration:
    settings: Settings
    profile: profiles.Profile
    downcast: bool
    rules: dict[str, bool]  # each named rule of the passes, and whether it is on

    @property
    def needs_interposer(self) -> bool:
        return bool(self.active) or self.settings.dump is not None

    @property
    def active(self) -> frozenset[str]:
        return frozenset(
            n for n, on in (self.rules | {switches.DOWNCAST: self.downcast}).items() if on
        )


def configure(settings: Settings, device: str) -> Configuration:
    try:
        chosen = settings.backend
        profile = profiles.load_profile(chosen) if chosen else profiles.profile_for_device(device)
        downcast = not profile.has_64_bit_types if settings.downcast is None else settings.downcast
        rules = switches.rules_for(
            profile,
            downcast,
            on_cpu=device.partition("_")[0] == "CPU",
            disable=settings.disable,
            enable=settings.enable,
            always_interpose=settings.dump is not None,
        )
    except profiles.ProfileError as error:
        raise SettingError(f"XLA_EXT_BACKEND: {error}") from None
    return Configuration(settings, profile, downcast, rules)


def require_known_rules(configuration: Configuration, ops: Collection[str]) -> None:
    """Any form or built-in limit may be named, so that one setting serves on every device."""
    built_in = map(profiles.load_profile, profiles.built_in_names())
    limits = [limit.name for profile in built_in for limit in profile.limits]
    names = {*ops, *configuration.rules, *profiles.FORMS, *limits}
    settings = configuration.settings
    for variable, given in (("DISABLE", settings.disable), ("ENABLE", settings.enable)):
        for name in sorted(given):
            require_known(name, sorted(names), f"XLA_EXT_{variable} names no rule {name!r}")
