# The HDF5 layout study: write each file, time each way of reading it, and rank them.
