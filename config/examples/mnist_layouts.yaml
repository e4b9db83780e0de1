# The HDF5 layout study on all of Fashion-MNIST. On Debian or Ubuntu: apt install dataset-fashion-mnist
# For MNIST or its kin, point `arrays` at the folder of their IDX files.
name: fashion-mnist
studies: [layouts]
layouts:
  arrays: /usr/share/datasets/fashion-mnist
  samples: 70000
  libraries: [pytables]
  layouts: [single_array, node_per_sample, group_per_sample]
  codecs: [none, zlib, bzip2, blosc]
  levels: [9]
  chunk_rows: [auto]
  # These two keep the run to minutes. It writes eight files of 140,000 arrays each, and about 2.6 GB in all.
  pytables_attributes: false
  seconds: 0.1
