"""Checks each op on the device against an independent definition in JAX."""
