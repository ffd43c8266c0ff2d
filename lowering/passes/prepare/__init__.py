"""Puts a program in the state that the later stages expect."""
