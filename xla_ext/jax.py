"""Importing this puts the interposer between JAX and its backend, if the settings need it."""

from xla_ext import _activation

__all__: list[str] = []

_activation.activate_jax()
