"""Keeps the command `python -m feedbench.network.measure` at its documented address."""
