# feedbench's settings. Every key is optional, and is shown with its default; null is explained above it.
# To set one, remove the `# ` in front of it and of its section. Paths start at the working directory.

version: 1

# # A folder, a zip or tar archive, Parquet or WebDataset shards, a table or list of paths and labels, COCO JSON, an
# # HDF5 file or an FFCV file. All but the last two may be at a URL, such as s3://bucket/prefix. Default: the demo.
# images: null

# # An FFCV file, a folder or archive of XML files, or a table. Default: those inside `images`, else none.
# annotations: null

# # Results go to results/<name>/. Default: from the input's name, or demo.
# name: null

# # Any of loaders, layouts, training, network. Default: all for the demo, else those whose input or keys you gave.
# studies: null

# # quick, standard or thorough: presets for samples, grids, repeats and durations.
# effort: standard

# # A label for the hardware; timings are cached under it. Default: the CPU model and usable cores.
# machine: null

# # Where the stores are written and so measured, such as a scratch disk. Default: results/cache.
# cache_dir: null

# # Seeds all sampling and shuffling.
# seed: 0

# # False reuses the last listing of `images`, for slow file systems. Changes to the images then go unnoticed.
# rescan: true

# # The encoding of those of your tables and logs that are not Unicode, such as cp1251 or shift_jis. Default: cp1252,
# # with a warning.
# text_encoding: null

# # For fsspec, where `images` or `export.dir` is a URL, as in {endpoint_url: "https://s3.example.org"}. Never a
# # secret.
# storage_options: {}

# # How `images` is read.
# source:
#   # A picture with more pixels is quarantined before it is decoded.
#   max_pixels: 100000000
#   # For a table of paths or COCO JSON: the folder or URL at which the paths start. Default: the file's own folder.
#   root: null
#   # Your names for the columns, keys, fields or arrays that hold the path, image, label and split, as in {label:
#   # species}. Default: found by their usual names and types.
#   columns: {}
#   # A second file with the labels: a table that names the images, or an HDF5 or .npy file with a row for each.
#   labels: null
#   # Your names for train, val and test, as in {train: 0, val: [1, 2]}. Default: found by their usual names.
#   splits: {}
#   # The level of folders that names the class, not counting a split's: 1 is the top, -1 the picture's own folder,
#   # and 0 none. Default: the first level that has several folders.
#   class_depth: null
#   # For labels that are numbers: written keeps them, dense closes their gaps, and sorted orders them as text.
#   # Default: sorted for folders, dense for COCO and for -1 and 1, else written.
#   numbering: null
#   # Patterns for the paths of images to leave out, as in ["*/thumbnails/*"]. Masks are left out too, unless this is
#   # [].
#   exclude: null
#   # Columns that travel with each sample into the export, for open_loader's `fields`: numbers, text and lists.
#   keep: []
#   # The values that mean black and white in pictures of more than 8 bits, as in [0, 4095]. Default: from their type.
#   range: null
#   # The order of an array's axes, from N (samples), H, W and C (channels), as in HWCN. Default: from its shape.
#   axes: null
#   # Whether a fourth band is transparency. False drops it, as for infrared. Default: it is, unless the file says
#   # otherwise.
#   alpha: null

# # The rules that exclude samples.
# filter:
#   # False still writes the annotation tables and index lists, but benchmarks and exports every image.
#   enabled: true
#   # Your names for selected, estimateTime, worker_id, assignment_id, path, index or (in an FFCV file) label in the
#   # annotations, as in {selected: clicked}.
#   columns: {}
#   # The unit of the annotations' times: ms or s. The keys here are in ms either way. Default: s if the column's name
#   # says so, as WorkTimeInSeconds does, and else ms.
#   time_unit: null
#   # A record with a shorter time fails. A missing time counts as -1, so -1 lets those pass.
#   min_time_ms: 0.0
#   # A record with a longer time fails. Default: no limit.
#   max_time_ms: null
#   # Workers whose records are set aside. Put quotes around an identifier that looks like a number.
#   exclude_workers: []
#   # The records of a worker who has fewer are set aside.
#   min_records_per_worker: 1
#   # An image with several records passes when any of them does, or when more than half do (majority).
#   vote: any
#   # True keeps an image that has no record. A split without a single record is always kept.
#   keep_unannotated: false
#   # True sets aside the records of the workers that tables/workers.csv flags.
#   exclude_flagged: false
#   # A worker is flagged when more than half of their times are shorter.
#   flag_fast_ms: 100.0
#   # A worker is flagged who selects, or who rejects, at least this share of their images.
#   flag_share: 0.99
#   # A worker with fewer records is never flagged.
#   flag_min_records: 20

# # The loader study.
# loaders:
#   # The most images to benchmark on. Default: 256 per core and at least 1,024; half with quick, 4 times with
#   # thorough.
#   sample: null
#   # The most source bytes in that sample.
#   sample_bytes: 2147483648
#   # Any of folder, hdf5, hdf5_packed, pytables, ffcv, lmdb, webdataset, parquet, lance, litdata. Default: all.
#   stores: null
#   # Any of original, tiled, raw, raw-<short side>, yuv-<short side>, jpeg-<short side>-<quality>, tiled-<short
#   # side>-<quality> and, for FFCV, mixed-<long side>-<JPEG share>-<quality>. Default: by effort. If you name both
#   # stores and encodings, every pair of them is measured.
#   encodings: null
#   # The engines to try, of those that are installed. The baseline always runs.
#   engines: [threads, torch, ffcv, litdata, dali, dali_gpu]
#   # What you train with today, as module:function. It takes no argument and returns your Dataset or DataLoader.
#   # Default: the source's stock reader, such as ImageFolder.
#   baseline: null
#   # train: random resized crop and flip. eval: centre crop, 224/256. resize: the whole picture.
#   pipeline: train
#   # The side of the delivered pictures.
#   size: 224
#   # The range of a random crop's share of the area. Default: [0.08, 1].
#   scale: null
#   # The range of a random crop's width over its height. Default: 3/4 to 4/3.
#   ratio: null
#   # The chance that a random crop is mirrored. Default: 0.5.
#   flip: null
#   # The share of the short side that eval keeps. Default: 0.875.
#   crop_pct: null
#   # Several crops from one decoding, as in [{size: 224}, {size: 96, scale: [0.05, 0.4]}]. Each may set size,
#   # pipeline, scale, ratio, flip, crop_pct, interpolation and transform.
#   views: null
#   # auto is each engine's own. A named filter is Pillow's in every engine that can run it.
#   interpolation: auto
#   # Your own augmentation, as module:function. It takes and returns one uint8 tensor of shape (3, size, size).
#   transform: null
#   # A preset, such as trivial_augment or dino, at loaders.size; or module:function, which takes no argument and
#   # returns your whole torchvision or timm transform. It replaces the other keys that describe the crop.
#   recipe: null
#   # The worker counts to try. Default: powers of two up to the cores, the cores, and half as many again.
#   workers: null
#   # The batch sizes to try. Candidates are screened at the first. Default: 64, 32 and 128.
#   batch_sizes: null
#   # Default: warm and cold. quick leaves cold out if the dataset fits in memory.
#   page_cache: null
#   # staged varies the store, the encoding and the engine one at a time, and tunes only the finalists. grid tries
#   # every candidate at every worker count and batch size.
#   search: staged
#   # How many of the fastest are tuned, beside the best of each engine and each kind of copy. Default: by effort.
#   finalists: null
#   # Turns per setting in screening and tuning. Default: by effort, and more while a setting is undecided.
#   repeats: null
#   # Rounds in which the finalists take turns. Default: until the intervals are narrow, or a time limit.
#   rounds: null
#   # The least length of a warm turn. Default: by effort.
#   seconds: null
#   # Make each turn exactly one epoch over the sample, as in a plain training loop.
#   whole_epochs: false
#   # Measure again in the next run, if other programs kept the machine busy or the check of the forecast failed.
#   remeasure: true
#   # A candidate that delivers nothing for this long counts as hanging.
#   timeout_s: 180.0
#   # How DataLoader workers start. Default: fork on Linux, else spawn.
#   start_method: null
#   # The `hdf5` and `hdf5_packed` stores.
#   hdf5:
#     # The filter on each image of the `hdf5` store.
#     compression: none
#     # The chunk cache of each open file, such as 64MiB. Default: h5py's own.
#     chunk_cache: null
#     # Open the files in single-writer, multiple-reader mode.
#     swmr: false
#   # The `ffcv` engine.
#   ffcv:
#     # FFCV's traversal order.
#     order: random
#     # Map the file into memory. False makes FFCV read whole pages itself, for datasets larger than memory.
#     os_cache: true

# # The HDF5 layout study.
# layouts:
#   # Arrays and their labels: .npy, .npz or MNIST's IDX files, gzipped or not, or folders of them. Default: 32 × 32
#   # thumbnails of `images`, unless `files` is given.
#   arrays: null
#   # Your own HDF5 files in one of the three layouts, or folders of them. They are measured in place, and only read.
#   files: null
#   # The samples in each written file. Default: by effort, and at most 1 GiB of your `arrays`.
#   samples: null
#   # Any of pytables, h5py.
#   libraries: [pytables, h5py]
#   # Any of single_array, node_per_sample, group_per_sample.
#   layouts: [single_array, node_per_sample, group_per_sample]
#   # Any of none, zlib (the same as gzip), blosc, blosc:lz4, blosc:zstd, for PyTables also bzip2 and blosc2, and for
#   # h5py also lzf. Each is tried in every layout. Default: by effort.
#   codecs: null
#   # The compression levels, from 1 to 9.
#   levels: [5]
#   # Samples per chunk of a single array, as in [1, 50, 1024, auto]. auto is the library's own choice, and no chunks
#   # without a codec. Default: by effort.
#   chunk_rows: null
#   # False leaves out the attributes that PyTables puts on every node, which makes a node per sample quicker to
#   # write.
#   pytables_attributes: true
#   # Any of whole, sequential, iterate, walk, buffered, random, random_path. Each runs where it applies.
#   patterns: [whole, sequential, iterate, walk, buffered, random, random_path]
#   # Any of warm, cold.
#   page_cache: [warm, cold]
#   # HDF5's cache of decoded chunks, such as 64MiB. Default: the library's own, scaled down when the file holds only
#   # a sample of the data.
#   chunk_cache: null
#   # Timed repeats of each pattern. Default: by effort, and up to twice that while the fastest is undecided.
#   repeats: null
#   # The time limit of one repeat. Default: by effort.
#   seconds: null

# # The training study.
# training:
#   # Training logs: JSON Lines, CSV or TSV files, logs of feedbench.watch, or folders of them. Default: profile
#   # `model` on this machine.
#   logs: null
#   # The keys and units of your training logs, where they differ from the usual ones.
#   columns:
#     # The network's name. Default: network, or a key such as model that has several values, or the file's name.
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
#     # The unit of the step time: s, ms or us.
#     time_unit: s
#     # The unit of the peak memory: B, kB, KiB, MB, MiB, GB or GiB. Default: B or MiB, inferred for each series.
#     memory_unit: null
#   # Keys of the logs whose different values are never pooled into one fit.
#   variants: [fp16, layer_num, hidden_size, grad_acc, mem_budget]
#   # For a method that the logs spell in two ways, as in {ckpt_swap: swap_ckpt}.
#   rename_methods: {}
#   # Use only the rows of the logs with these values, as in {network: [resnet50, resnet152], fp16: O1}.
#   where: {}
#   # The memory of the device that you will train on, such as 16GiB. Default: that of the profiled GPU; else the
#   # largest batch is the largest that ran.
#   device_memory: null
#   # The share of that memory which tensors can fill.
#   usable_share: 0.8
#   # False keeps failed runs from lowering the largest batch, for a larger device than the one that they ran on.
#   use_failures: true
#   # Where to profile: cuda, cpu, or auto for a GPU if there is one.
#   device: auto
#   # A torchvision classifier such as resnet50, or module:function. The function returns a classifier, or a tuple
#   # (model, batch, loss) with batch(batch_size, device) and loss(model, batch). Default: a small built-in
#   # convolutional network.
#   model: null
#   # The shape of one sample for a classifier. Default: 3, 224, 224; for the built-in network 3, 32, 32.
#   input_shape: null
#   # The optimizer of the profiled steps: sgd (with momentum) or adamw.
#   optimizer: sgd
#   # float32, or mixed precision with bfloat16 or float16.
#   precision: float32
#   # On a GPU: let cuDNN try its ways to run each convolution, and keep the fastest.
#   cudnn_benchmark: true
#   # On a GPU: keep the pictures' channels last in memory, unless the model's code rules that out.
#   channels_last: true
#   # On a GPU: let float32 products and convolutions use TensorFloat-32.
#   tf32: true
#   # Any of ckpt (activation checkpointing), quantize (8-bit activations) and swap. The baseline always runs.
#   methods: [baseline, ckpt, quantize, swap]
#   # The modules that ckpt recomputes, by class or by name, as in Bottleneck or layer1.*. Default: the model's
#   # repeated blocks.
#   checkpoint_modules: null
#   # The batch sizes to profile. Default: by effort. On a GPU they reach up to the largest that each method fits into
#   # it, and on a CPU up to the longest step that the effort allows.
#   batch_sizes: null
#   # Rounds, in which each method has a turn at each batch size. Default: by effort, and up to twice as many while a
#   # verdict is open.
#   repeats: null
#   # The least time of the timed steps in each turn. Default: by effort.
#   seconds: null
#   # A profiled step that takes this many seconds counts as hanging.
#   timeout_s: 600.0

# # The network study.
# network:
#   # Logs of nccl-tests or the OSU micro-benchmarks, tables of ranks, bytes and seconds, or folders of them. An entry
#   # is a path, or a mapping with path and any of ranks, nodes and collective. Default: measure on this machine.
#   logs: null
#   # Published timings of Ethernet clusters: 1gbe, 10gbe or 10gbe-allreduce. Beside logs, it fills in what they lack
#   # across nodes.
#   preset: null
#   # The rank counts to schedule for; the figures show the largest. With no logs and no preset, those that fit this
#   # machine are measured on it. Default: the counts in the logs or the preset, else two local ranks.
#   ranks: null
#   # The share of each gradient that sparsification keeps.
#   density: 0.01
#   # The batch of one rank, at which `training.model` is profiled.
#   batch_size: 32
#   # A table that stands in for the profile of `training.model`: a row per gradient tensor, with bytes or parameters,
#   # and ready_s or backward_s.
#   layers: null
#   # The time of the forward pass, for `layers`. Default: the table's forward_s, else half the backward pass.
#   forward_s: null
#   # s in the time s·n·log2(n) of a top-k selection, in seconds, or a published one: v100, p102-100. Default: fitted
#   # on this machine.
#   topk_constant: null
#   # A collective or a training step that takes this long counts as hanging.
#   timeout_s: 600.0

# # The forecast and the recommendation.
# advice:
#   # feed: the least lossy form that meets the demand. fastest: the fastest within the limits.
#   goal: feed
#   # The accelerator counts to forecast.
#   accelerators: [1, 2, 4, 8, 16, 32, 64]
#   # Default: the NVIDIA GPUs of this machine, or 1.
#   accelerators_per_node: null
#   # The CPU cores of a training node. Default: those that the loaders were measured on.
#   cores_per_node: null
#   # Samples/s per accelerator, or a preset: resnet50-a100, resnet50-h100. Default: from your training logs, else
#   # resnet50-a100, marked as assumed.
#   demand: null
#   # Which network of the training logs sets the demand, if they hold several.
#   network: null
#   # The share of a training step that Python spends launching kernels, in competition with the loader.
#   python_share: 0.2
#   # The most disk for the whole converted dataset, such as 500GB.
#   disk_budget: null
#   # The least PSNR, in dB, of the worst sampled picture after lossy coding, at its stored size.
#   min_psnr: null
#   # A trained model through which to compare the encodings: a timm name such as resnet18.a1_in1k, whose weights are
#   # then downloaded, or module:function.
#   probe_model: null

# # The `export` target.
# export:
#   # The folder or URL in which each export gets a folder of its own. Default: results/exports.
#   dir: null
#   # Default: the recommended store.
#   store: null
#   # Default: the recommended encoding.
#   encoding: null
#   # The most samples in a shard.
#   shard_samples: 8192
