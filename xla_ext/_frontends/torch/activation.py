"""Patches torch_xla, and says what is in force."""

import os
from typing import Any

from xla_ext._frontends.torch import neighbours, registration, sparse_adam
from xla_ext._frontends.torch.kernels import dispatch
from xla_ext._frontends.torch.kernels.registry import OPS
from xla_ext._runtime.configuration import configure
from xla_ext._runtime.settings import settings


def activate() -> None:
    registration.install(settings())
    neighbours.install()
    sparse_adam.install()
    patch()


def patch() -> None:
    # Whoever asks for torch_xla's bounded shapes keeps the ops that give them.
    left_alone = settings().disable | {*os.environ.get("XLA_EXPERIMENTAL", "").split(":")}
    dispatch.install([op for name, op in OPS.items() if name not in left_alone])


def unpatch() -> None:
    dispatch.uninstall()


def status() -> dict[str, Any]:
    device = registration.device_type()
    ops = {name: name in dispatch.installed_names() for name in OPS}
    patches = {"patched": dispatch.is_installed(), "ops": ops}
    return configure(settings(), device).status(device) | patches
