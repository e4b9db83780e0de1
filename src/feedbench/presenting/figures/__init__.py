"""Figures read the published tables and never measure."""
