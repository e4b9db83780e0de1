"""The layouts study."""
