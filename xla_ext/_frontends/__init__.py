"""Connects the runtime to each framework. Only a front end imports its framework."""
