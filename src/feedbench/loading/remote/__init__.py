"""Trains from an export at a URL, through a cache on the local disk."""
