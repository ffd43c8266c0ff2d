"""Removes every 64-bit type."""
