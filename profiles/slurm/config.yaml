# ./run --profile profiles/slurm --config images=/data/train
# Set the values under default-resources for your site. docs/reference/cluster.md explains them.
executor: slurm
jobs: 100
local-cores: 2
# A job that was killed for memory or time runs again with more.
retries: 2
keep-going: true
latency-wait: 60
# squeue also works where Slurm keeps no accounts, and sacct does not.
slurm-status-command: squeue
slurm-init-seconds-before-status-checks: 8
default-resources:
  # slurm_account: my-project
  # slurm_partition: gpu
  # What one job can have of a node there. 0 asks Slurm for the smallest node, less what the site reserves.
  node_cores: 0
  node_memory_mb: 0
  node_gpus: 0
  # Timings are cached under this label, so change it with the hardware. Default: the partition's name.
  # node_label: a100
