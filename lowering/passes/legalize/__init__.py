"""Fits a program to its backend's profile.

`fit_limits` serves the limits on dtypes, with `limits/`. `decompose` rewrites the forms that the
backend lacks or computes inexactly, with `forms/`.
"""
