"""Which rank this process is, and how many of its machine's cores are its own, under any launcher."""

import multiprocessing
import os
import re
from contextlib import suppress

import torch

from feedbench.measuring.hardware import usable_cores

_LOCAL_SIZES = ("LOCAL_WORLD_SIZE", "OMPI_COMM_WORLD_LOCAL_SIZE", "MPI_LOCALNRANKS")


def in_process_group() -> bool:
    return torch.distributed.is_available() and torch.distributed.is_initialized()


def settle_rank(rank: int | None, world_size: int | None) -> tuple[int, int]:
    """What is not given comes from the process group, as it is now."""
    if world_size is None:
        world_size = torch.distributed.get_world_size() if in_process_group() else 1
    if rank is None and world_size != 1 and not in_process_group():
        raise ValueError("give rank together with world_size")
    if rank is None:
        rank = torch.distributed.get_rank() if world_size != 1 else 0
    if rank >= world_size:
        raise ValueError(f"rank {rank} is not below world_size {world_size}")
    return rank, world_size


def _slurm_ranks(world_size: int) -> int | None:
    environment = os.environ
    counts = (environment.get(f"SLURM_{name}_PER_NODE") for name in ("STEP_TASKS", "TASKS", "NTASKS"))
    if (listed := next(filter(None, counts), None)) and int(environment.get("SLURM_NTASKS", world_size)) == world_size:
        # "8(x2),4" stands for two nodes with eight tasks and one with four.
        runs = re.findall(r"(\d+)(?:\(x(\d+)\))?", listed)
        tasks = [int(count) for count, nodes in runs for _ in range(int(nodes or 1))]
        return tasks[int(environment.get("SLURM_NODEID", 0)) % len(tasks)]
    return -(-world_size // int(environment["SLURM_NNODES"])) if "SLURM_NNODES" in environment else None


def local_ranks(world_size: int) -> int:
    """How many ranks share this machine. Where no launcher tells, there is one for each GPU, or else all are here."""
    told = next((int(os.environ[name]) for name in _LOCAL_SIZES if name in os.environ), None)
    return min(world_size, told or _slurm_ranks(world_size) or torch.cuda.device_count() or world_size)


def _shared_cores() -> int:
    """The cores of all local ranks together. A rank that is bound to its own sees only those."""
    own = usable_cores()
    # torchrun and mp.spawn are their ranks' parents. Process 1 has all the cores of the machine or the container.
    launcher = os.getppid() if "TORCHELASTIC_RUN_ID" in os.environ or multiprocessing.parent_process() else 1
    with suppress(OSError, AttributeError):
        if own == len(os.sched_getaffinity(0)):  # Otherwise a quota holds, which the ranks share.
            cores = len(os.sched_getaffinity(launcher))
            return max(own, min(cores, int(os.environ.get("SLURM_CPUS_ON_NODE", cores))))
    return own


def own_cores(world_size: int) -> float:
    return usable_cores() if world_size == 1 else min(usable_cores(), _shared_cores() / local_ranks(world_size))
