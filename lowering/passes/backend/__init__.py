"""Fits a program to a profile's limits, and rehearses the backend's own verdict."""
