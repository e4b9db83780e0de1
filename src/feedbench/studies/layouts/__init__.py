"""The HDF5 layout study: which layout, codec and chunking suit which way of reading."""
