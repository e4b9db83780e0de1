# ./run --profile profiles/slurm --config images=/data/train
# Set the values under default-resources for your site. docs/cluster.md explains them.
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
  # One node of that partition, as `sinfo -o "%P %c %m %G"` shows it. 0 cores asks sinfo for the smallest node.
  node_cores: 0
  node_memory_mb: 0
  node_gpus: 0
  # Timings are cached under this label, so change it with the hardware. Default: the partition's name.
  # node_label: a100
