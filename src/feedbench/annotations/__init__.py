"""The annotations study."""
