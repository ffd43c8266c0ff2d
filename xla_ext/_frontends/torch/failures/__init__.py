"""Where a failed check is raised in a torch_xla program, besides at a read."""
