"""Narrows s64 and u64 without changing a result.

`ranges` bounds every value, and `plan` picks the instructions that one 32-bit word serves.
`rules` computes the others in two words, and `boundary` checks what leaves the program.
"""
