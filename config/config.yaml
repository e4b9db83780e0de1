# feedbench's settings. Every key is optional, and is shown with its default. Most nulls follow `effort`.
# To set one, remove the `# ` in front of it and of its section. Paths start at the working directory.

version: 1

# # A folder, an archive, Parquet or WebDataset shards, a table of paths and labels, COCO JSON, or an HDF5 or FFCV
# # file. All but the last two may be a URL. Default: the demo.
# images: null

# # An FFCV file, a table, or a folder or archive of XML files. Default: any inside `images`.
# annotations: null

# # Results go to results/<name>/. Default: from the input's name.
# name: null

# # Any of loaders, layouts, training, network. Default: those whose input or keys you gave; all for the demo.
# studies: null

# # quick, standard or thorough.
# effort: standard

# # The label under which timings are cached. Default: the CPU model and cores.
# machine: null

# # Where the stores are written and measured. Default: results/cache.
# cache_dir: null

# # Seeds all sampling and shuffling.
# seed: 0

# # False reuses the last listing of `images`, so changes go unnoticed.
# rescan: true

# # For tables and logs that are not Unicode, such as cp1251. Default: cp1252, with a warning.
# text_encoding: null

# # For fsspec, as in {endpoint_url: "https://s3.example.org"}. Never a secret.
# storage_options: {}

# # How `images` is read.
# source:
#   # A picture with more pixels is quarantined.
#   max_pixels: 100000000
#   # Where the paths in a table or COCO JSON start. Default: its own folder.
#   root: null
#   # Your names for path, image, label and split, as in {label: species}.
#   columns: {}
#   # Other files with the labels or the splits: tables or lists that name the images, COCO JSON, or arrays with a row
#   # for each image.
#   labels: []
#   # A regular expression whose first group, found in an image's path, is its label, as in '(cat|dog)'.
#   label_pattern: null
#   # Your names for train, val and test, as in {train: 0, val: [1, 2]}.
#   splits: {}
#   # The folder level that names the class: 1 is the top below any split, -1 the picture's own, and 0 none. Default:
#   # the first with several folders.
#   class_depth: null
#   # For numeric labels: written keeps them, dense closes gaps, and sorted orders them as text. Default: sorted for
#   # folders, dense for COCO and for -1 and 1, else written.
#   numbering: null
#   # Patterns for the paths of images to leave out, as in ["*/thumbnails/*"]. Masks are left out too, unless this is
#   # [].
#   exclude: null
#   # For segmentation: the folder of the masks, a pattern such as "*_mask.png", or a table's column of paths. Each
#   # goes with the picture of its name.
#   masks: null
#   # For masks that are painted: the colour of each class in order, as in [[0, 0, 0], [128, 64, 128]]. A fourth
#   # number gives a colour another value.
#   mask_colours: []
#   # For detection: folders of VOC XML or YOLO text files, or COCO JSON files.
#   boxes: []
#   # Columns to carry into the export, for open_loader's `fields`.
#   keep: []
#   # Black and white in pictures of more than 8 bits, as in [0, 4095].
#   range: null
#   # An array's axes, as in HWCN, where N counts samples.
#   axes: null
#   # Whether a fourth band is transparency. False drops it, as for infrared.
#   alpha: null

# # The rules that exclude samples.
# filter:
#   # False still writes the index lists, but uses every image.
#   enabled: true
#   # Your names for the records' fields, as in {selected: clicked}.
#   columns: {}
#   # ms or s. Default: s if the column's name says so, else ms.
#   time_unit: null
#   # A faster record fails. -1 also passes those without a time.
#   min_time_ms: 0.0
#   # A slower record fails.
#   max_time_ms: null
#   # Workers whose records are set aside. Quote numeric identifiers.
#   exclude_workers: []
#   # A worker with fewer is set aside.
#   min_records_per_worker: 1
#   # An image passes when any, or the majority, of its records do.
#   vote: any
#   # Keep images without a record.
#   keep_unannotated: false
#   # Set aside the records of flagged workers.
#   exclude_flagged: false
#   # Flags a worker who is mostly faster.
#   flag_fast_ms: 100.0
#   # Flags a worker who selects, or rejects, this share.
#   flag_share: 0.99
#   # A worker with fewer records is never flagged.
#   flag_min_records: 20

# # The loader study.
# loaders:
#   # The most images to benchmark on.
#   sample: null
#   # The most source bytes in that sample.
#   sample_bytes: 2147483648
#   # Any of in_place (your own files, with no copy), folder, hdf5, hdf5_packed, pytables, ffcv, lmdb, webdataset,
#   # parquet, lance, litdata.
#   stores: null
#   # Any of original, tiled, raw, raw-<side>, yuv-<side>, jpeg-<side>-<quality>, tiled-<side>-<quality> (the short
#   # side), and FFCV's mixed-<long side>-<JPEG share>-<quality>. If you also name stores, every pair is measured.
#   encodings: null
#   # The engines to try, if installed.
#   engines: [threads, torch, ffcv, litdata, dali, dali_gpu]
#   # module:function that returns the Dataset or DataLoader you train with. Every candidate runs its transform, if
#   # that can be read. Default: the source's stock reader, such as ImageFolder.
#   baseline: null
#   # train: random resized crop and flip. eval: centre crop, 224/256. resize: the whole picture.
#   pipeline: train
#   # The side of the delivered pictures.
#   size: 224
#   # A random crop's share of the area. Default: [0.08, 1].
#   scale: null
#   # Its width over its height. Default: 3/4 to 4/3.
#   ratio: null
#   # The chance that it is mirrored. Default: 0.5.
#   flip: null
#   # The share of the short side that eval keeps. Default: 0.875.
#   crop_pct: null
#   # Several crops of each picture, as in [{size: 224}, {size: 96, scale: [0.05, 0.4]}]. Each may override the keys
#   # of the crop, and transform.
#   views: null
#   # auto is each engine's own; bilinear, bicubic and lanczos are Pillow's.
#   interpolation: auto
#   # module:function that augments one uint8 tensor of shape (3, size, size).
#   transform: null
#   # A preset such as dino, or module:function that returns your whole torchvision or timm transform. It replaces the
#   # keys that describe the crop, apart from a preset's size.
#   recipe: null
#   # The worker counts to try. Default: up to 1.5 times the cores.
#   workers: null
#   # The batch sizes to try. Screening uses the first.
#   batch_sizes: null
#   # Default: warm and cold. quick leaves cold out if the dataset fits in memory.
#   page_cache: null
#   # staged varies one choice at a time, and tunes only the finalists. grid tries every candidate at every setting.
#   search: staged
#   # How many of the fastest are tuned.
#   finalists: null
#   # Turns per setting in screening and tuning.
#   repeats: null
#   # Rounds in which the finalists take turns. Default: until the intervals are narrow.
#   rounds: null
#   # The least length of a warm turn.
#   seconds: null
#   # Make each turn one epoch over the sample.
#   whole_epochs: false
#   # Measure again in the next run, if the machine was busy or the forecast's check failed.
#   remeasure: true
#   # A candidate that delivers nothing for this long counts as hanging.
#   timeout_s: 180.0
#   # How DataLoader workers start. Default: fork on Linux, else spawn.
#   start_method: null
#   # The `hdf5` and `hdf5_packed` stores.
#   hdf5:
#     # The filter on each image of the `hdf5` store.
#     compression: none
#     # Each open file's chunk cache, such as 64MiB.
#     chunk_cache: null
#     # Open the files in single-writer, multiple-reader mode.
#     swmr: false
#   # The `ffcv` engine.
#   ffcv:
#     # FFCV's traversal order.
#     order: random
#     # False makes FFCV read whole pages itself, for datasets larger than memory.
#     os_cache: true

# # The HDF5 layout study.
# layouts:
#   # Arrays and their labels, as .npy, .npz or IDX files. Default: thumbnails of `images`, unless `files` is given.
#   arrays: null
#   # Your own HDF5 files, to measure in place.
#   files: null
#   # The samples in each written file.
#   samples: null
#   # The libraries to compare.
#   libraries: [pytables, h5py]
#   # The layouts to compare.
#   layouts: [single_array, node_per_sample, group_per_sample]
#   # Any of none, zlib, blosc, blosc:lz4, blosc:zstd; for PyTables also bzip2 and blosc2, and for h5py lzf.
#   codecs: null
#   # The compression levels, from 1 to 9.
#   levels: [5]
#   # Samples per chunk, as in [1, 50, auto]. auto is the library's choice.
#   chunk_rows: null
#   # False omits PyTables' attributes on every node, which writes faster.
#   pytables_attributes: true
#   # The ways of reading.
#   patterns: [whole, sequential, iterate, walk, buffered, random, random_path]
#   # The states of the page cache.
#   page_cache: [warm, cold]
#   # HDF5's chunk cache, such as 64MiB. Default: the library's, scaled to the sample.
#   chunk_cache: null
#   # Timed repeats of each pattern.
#   repeats: null
#   # The time limit of one repeat.
#   seconds: null

# # The training study.
# training:
#   # JSON Lines, CSV or TSV files, logs of feedbench.watch, or folders of them. Default: profile `model` here.
#   logs: null
#   # The keys and units of your training logs, where they differ from the usual ones.
#   columns:
#     # The network's name. Default: network, model, or the file's name.
#     network: null
#     # The memory-saving method. Default: algorithm, alg or method.
#     method: null
#     # The samples in one step. Default: batch_size.
#     batch_size: null
#     # The throughput, or -1 for a failed run. Default: ips or samples_per_s.
#     samples_per_s: null
#     # The time of one step. Default: batch_time, step_time or step_time_s.
#     step_time: null
#     # The peak memory. Default: peak, peak_mem or peak_memory_bytes.
#     memory: null
#     # s, ms or us.
#     time_unit: s
#     # B, kB, KiB, MB, MiB, GB or GiB. Default: inferred.
#     memory_unit: null
#   # Keys of the logs whose values each get their own fit.
#   variants: [fp16, layer_num, hidden_size, grad_acc, mem_budget]
#   # Merges two spellings, as in {ckpt_swap: swap_ckpt}.
#   rename_methods: {}
#   # Use only such rows, as in {network: resnet50, fp16: O1}.
#   where: {}
#   # That of the device you will train on, such as 16GiB. Default: the profiled GPU's.
#   device_memory: null
#   # The share of that memory which tensors can fill.
#   usable_share: 0.8
#   # Whether failed runs lower the largest batch.
#   use_failures: true
#   # cuda, cpu, or auto for a GPU if there is one.
#   device: auto
#   # A torchvision classifier such as resnet50, or module:function that returns a classifier or (model, batch, loss),
#   # with batch(size, device) and loss(model, batch). Default: a small built-in network.
#   model: null
#   # The shape of a classifier's sample. Default: 3, 224, 224.
#   input_shape: null
#   # sgd (with momentum) or adamw.
#   optimizer: sgd
#   # float32, or mixed precision with bfloat16 or float16.
#   precision: float32
#   # Let cuDNN pick each convolution's fastest algorithm.
#   cudnn_benchmark: true
#   # On a GPU, keep channels last in memory.
#   channels_last: true
#   # On a GPU, allow TensorFloat-32.
#   tf32: true
#   # ckpt is activation checkpointing, and quantize keeps 8-bit activations. The baseline always runs.
#   methods: [baseline, ckpt, quantize, swap]
#   # What ckpt recomputes, as in Bottleneck or layer1.*. Default: the repeated blocks.
#   checkpoint_modules: null
#   # The batch sizes to profile. Default: on a GPU, up to the largest that fits.
#   batch_sizes: null
#   # Rounds, with a turn for each method and batch size.
#   repeats: null
#   # The least length of a turn.
#   seconds: null
#   # A step that takes this long counts as hanging.
#   timeout_s: 600.0

# # The network study.
# network:
#   # Logs of nccl-tests or OSU, or tables of ranks, bytes and seconds. An entry is a path, or {path, ranks, nodes,
#   # collective}. Default: measure here.
#   logs: null
#   # Published Ethernet timings: 1gbe, 10gbe or 10gbe-allreduce. It fills the logs' gaps across nodes.
#   preset: null
#   # The rank counts to schedule for. Default: those of the logs or the preset, else 2.
#   ranks: null
#   # The share of each gradient that sparsification keeps.
#   density: 0.01
#   # One rank's batch, at which `training.model` is profiled.
#   batch_size: 32
#   # A table with a row per gradient tensor, in place of that profile.
#   layers: null
#   # The forward pass, for `layers`. Default: the table's, else half the backward pass.
#   forward_s: null
#   # s in a top-k selection's s·n·log2(n) seconds, or v100 or p102-100. Default: fitted here.
#   topk_constant: null
#   # A collective or step that takes this long counts as hanging.
#   timeout_s: 600.0

# # The forecast and the recommendation.
# advice:
#   # feed: the least lossy form that meets the demand. fastest: the fastest within the limits.
#   goal: feed
#   # The accelerator counts to forecast.
#   accelerators: [1, 2, 4, 8, 16, 32, 64]
#   # Default: the NVIDIA GPUs of this machine, or 1.
#   accelerators_per_node: null
#   # A training node's CPU cores. Default: those measured on.
#   cores_per_node: null
#   # Samples/s per accelerator, resnet50-a100 or resnet50-h100. Default: from your training logs, else resnet50-a100.
#   demand: null
#   # Which network of the training logs sets the demand.
#   network: null
#   # The share of a training step that runs in Python.
#   python_share: 0.2
#   # The most disk for the whole converted dataset, such as 500GB.
#   disk_budget: null
#   # The least PSNR, in dB, of the worst sampled picture after lossy coding.
#   min_psnr: null
#   # A trained model that compares the encodings: module:function, or a timm name, whose weights are downloaded.
#   probe_model: null

# # The `export` target.
# export:
#   # The folder or URL that holds the exports. Default: results/exports.
#   dir: null
#   # Default: the recommended store.
#   store: null
#   # Default: the recommended encoding.
#   encoding: null
#   # The most samples in a shard.
#   shard_samples: 8192
