"""What each backend accepts. The profiles themselves are the TOML files beside this."""

from lowering.profiles.loader import built_in_names, load_profile, profile_for_device
from lowering.profiles.records import ROLES, Limit, Profile, ProfileError

__all__ = [
    "ROLES",
    "Limit",
    "Profile",
    "ProfileError",
    "built_in_names",
    "load_profile",
    "profile_for_device",
]
