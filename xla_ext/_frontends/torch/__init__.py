"""All that knows torch and torch_xla."""
