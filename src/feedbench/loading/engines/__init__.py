"""The loaders. Each delivers the same batches: see protocol.py."""
