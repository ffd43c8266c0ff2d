"""Rewrites the forms that a backend lacks, or computes inexactly, into ones that it has.

Each module holds the decompositions of one family of opcodes. `driver` applies them.
"""
