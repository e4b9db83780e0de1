"""Turns the configuration into each study's tasks. The rules in rules/ run them."""
