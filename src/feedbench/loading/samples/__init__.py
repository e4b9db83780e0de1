"""What there is to load: one protocol, and a file for each kind of it."""
