"""Measurements: conformance, fuzzing and speed."""
