"""What each backend accepts."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Profile:
    name: str
    has_64_bit_types: bool


def profile_for_device(device: str) -> Profile:
    name = {"NEURON": "neuron", "TT": "tenstorrent", "TPU": "tpu"}.get(device, "cpu")
    return Profile(name, has_64_bit_types=name in ("cpu", "tpu"))
