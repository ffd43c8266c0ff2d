"""The PJRT plugin that wraps the device's own, and the Python that drives it."""
