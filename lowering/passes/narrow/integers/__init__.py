"""Narrows s64 and u64 without changing a result.

`plan` picks the instructions that one 32-bit word serves, and `expansions` computes the others in
two words. `narrower` applies both to a computation.
"""
