"""Our kernels in PyTorch's dispatcher: they adapt its arguments and call `lowering.ops`."""
