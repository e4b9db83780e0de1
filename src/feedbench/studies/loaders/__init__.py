"""The loader study: verify, time, search and rank."""
