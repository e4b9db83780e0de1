# What digests.json was planned from. `node` goes into a profile's default-resources. Do not edit an entry.

demo_quick:
  node: {node_cores: 2, node_memory_mb: 8000}
  config: {effort: quick}

demo_standard:
  node: {node_cores: 8, node_memory_mb: 64500}
  config: {machine: test bench}

demo_thorough:
  node: {node_cores: 48, node_memory_mb: 512000, node_gpus: 4}
  config: {effort: thorough}

folders_with_every_key:
  node: {node_cores: 6, node_memory_mb: 32000, node_gpus: 2}
  config:
    version: 1
    images: pets
    annotations: clicks.csv
    name: my pets
    machine: test bench
    cache_dir: scratch
    seed: 7
    source: {max_pixels: 5000000}
    filter:
      columns: {selected: clicked}
      min_time_ms: 50
      max_time_ms: 9000.5
      exclude_workers: [w9, "007"]
      min_records_per_worker: 2
      vote: majority
      keep_unannotated: true
      exclude_flagged: true
      flag_fast_ms: 80
      flag_share: 0.95
      flag_min_records: 5
    loaders:
      sample: 10
      sample_bytes: 1GiB
      stores: [hdf5, webdataset, ffcv]
      encodings: [raw, jpeg-64-80, mixed-96-0.25-85]
      pipeline: eval
      size: 48
      interpolation: bicubic
      transform: mine:flip
      workers: [0, 3]
      batch_sizes: [16, 4]
      page_cache: [cold]
      finalists: 3
      repeats: 4
      rounds: 5
      seconds: 1
      whole_epochs: true
      timeout_s: 60
      start_method: spawn
      hdf5: {compression: lzf, chunk_cache: 64MiB, swmr: true}
      ffcv: {order: quasi_random, os_cache: false}
    layouts: {samples: 30, libraries: [h5py], layouts: [single_array], codecs: [lzf], seconds: 0.5}
    training:
      model: mine.py:net
      device: cuda
      input_shape: [3, 48, 48]
      optimizer: adamw
      precision: bfloat16
      methods: [swap, ckpt]
      checkpoint_modules: [Block, layer1.*]
      batch_sizes: [8, 2, 4]
      repeats: 4
      seconds: 1
      device_memory: 16GiB
      usable_share: 1
      timeout_s: 30
    network: {ranks: [2, 16], density: 0.05, batch_size: 8, topk_constant: v100, timeout_s: 30}
    advice:
      accelerators: [8, 1, 4]
      accelerators_per_node: 4
      cores_per_node: 64
      python_share: 0.35
      disk_budget: 500GB
      min_psnr: 30
    export: {dir: exported, store: lmdb, encoding: jpeg-64-80, shard_samples: 5}

table_with_a_grid_and_logs:
  node: {node_cores: 4, node_memory_mb: 16000}
  config:
    images: pets.csv
    effort: quick
    source: {root: pets, columns: {path: file, label: species}}
    loaders: {search: grid, stores: [parquet, lmdb], encodings: [original], engines: [torch], seconds: 0.25}
    layouts:
      arrays: digits
      files: arrays.h5
      layouts: [single_array, group_per_sample]
      codecs: [zlib, "blosc:zstd"]
      levels: [9]
      chunk_rows: [50, auto]
      pytables_attributes: false
      patterns: [random, whole, walk]
      page_cache: [warm]
      chunk_cache: 8MiB
      repeats: 4
      seconds: 1
    training:
      logs: [steps, more_steps.csv]
      columns: {network: net, step_time: ms, time_unit: ms, memory_unit: MiB}
      variants: [fp16]
      rename_methods: {ckpt_swap: swap_ckpt}
      where: {net: [resnet50], fp16: O1, depth: 50}
      device_memory: 40GB
      usable_share: 0.9
      use_failures: false
    network:
      logs: [timings, {path: eight.csv, ranks: 8, nodes: 2, collective: AllGather}]
      preset: 10gbe
      layers: layers.csv
      forward_s: 1
    advice: {network: resnet50, min_psnr: 32.5}
    export: {store: parquet}

hdf5_with_presets:
  node: {node_cores: 3, node_memory_mb: 400}
  config:
    images: arrays.h5
    annotations: xml
    filter: {enabled: false}
    loaders: {stores: [pytables], encodings: [raw-32], pipeline: resize}
    layouts: {files: arrays.h5, libraries: [pytables]}
    training: {model: resnet18, device: cpu, methods: [quantize]}
    network: {preset: 1gbe, layers: layers.csv, topk_constant: 1.5e-10}
    advice: {demand: 2500}

annotations_alone:
  node: {node_cores: 1, node_memory_mb: 4000}
  config:
    annotations: clicks.csv
    filter: {columns: {selected: clicked}, min_time_ms: -1}
    network: {ranks: [4]}
    advice: {demand: resnet50-h100}
