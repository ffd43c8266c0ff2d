"""The rule `cpu_forms`: equivalent forms that XLA's CPU backend runs faster.

That backend runs a loop of elementwise work and gathers on every core, as one fused kernel. It runs
a scatter on one core, and fuses nothing into it.
"""
