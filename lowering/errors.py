"""What goes wrong in this package."""


class LoweringError(Exception):
    """A program cannot be read, or cannot be rewritten without changing its meaning."""
