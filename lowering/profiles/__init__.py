"""What each backend accepts. The profiles themselves are the TOML files beside this."""

from lowering.profiles.forms import FORMS
from lowering.profiles.loader import built_in_names, load_profile, profile_for_device
from lowering.profiles.records import ROLES, Gap, Limit, Profile, ProfileError

__all__ = [
    "FORMS",
    "ROLES",
    "Gap",
    "Limit",
    "Profile",
    "ProfileError",
    "built_in_names",
    "load_profile",
    "profile_for_device",
]
