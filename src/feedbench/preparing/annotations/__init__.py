"""Crowd annotations: one reader per format, the filter and the worker statistics."""
