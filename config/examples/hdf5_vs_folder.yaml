# The classic comparison: decoded pixels in HDF5, a dataset per image, against the folder of JPEG files.
#
#   ./run loaders --configfile config/examples/hdf5_vs_folder.yaml --config images=/data/train
#
# The table at the end gives batches/s with its standard deviation over the three epochs. The folder is the baseline.
# tables/batch_times.parquet has the time of every batch in every epoch.
version: 1
name: hdf5_vs_folder
studies: [loaders]
loaders:
  stores: [hdf5]
  encodings: [raw]
  engines: [torch]
  pipeline: resize
  size: 224
  interpolation: lanczos
  batch_sizes: [48]
  workers: [4]
  page_cache: [warm]
  whole_epochs: true
  search: grid
  repeats: 3
  rounds: 3
