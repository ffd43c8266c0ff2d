"""Finds the ops that break a limit on dtypes, and keeps their results exact."""
