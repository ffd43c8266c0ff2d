"""Fits a program to a profile's limits on dtypes."""
