"""The interposer, settings and reports. Nothing here imports torch or jax."""
