"""float64 arithmetic on pairs of float32.

`exact` has the sums and products that lose nothing, `pairs` and `elementary` the arithmetic on
finite values, and `expansions` each opcode with its infinities, NaNs and signed zeros.
"""
