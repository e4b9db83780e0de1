"""The whole filtered dataset in its chosen form, and the loader that trains from it."""
