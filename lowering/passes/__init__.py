"""Passes: each takes a module and gives one. `pipeline` has their order."""
