"""Adds the checks that run with a program, and gathers their results into one output."""
