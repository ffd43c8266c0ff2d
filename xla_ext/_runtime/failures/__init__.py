"""How a failed check reaches the user."""
