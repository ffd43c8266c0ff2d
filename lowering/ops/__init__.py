"""PyTorch ops as HLO, one module for each family.

Each takes its ATen op's arguments with instructions for tensors. It is traced once for each set of
shapes and options, so its argument checks cost nothing on later calls.
"""
