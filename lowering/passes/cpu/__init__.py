"""What only XLA's CPU backend needs: mostly equivalent forms that it runs faster.

That backend runs a loop of elementwise work and gathers on every core, as one fused kernel. It runs
a scatter on one core, and fuses nothing into it.
"""
