"""Tables: `results` writes and reads our own, and `user` reads those that people bring."""
