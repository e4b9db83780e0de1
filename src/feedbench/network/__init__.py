"""The network study."""
