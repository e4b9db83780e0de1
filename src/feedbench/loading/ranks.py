"""Which rank this process is, and how many of its machine's cores are its own, under any launcher."""

import json
import multiprocessing
import os
import re
import sys
from contextlib import suppress
from typing import Any

import torch

from feedbench.errors import UserError
from feedbench.measuring.hardware import usable_cores

_LOCAL_SIZES = ("LOCAL_WORLD_SIZE", "OMPI_COMM_WORLD_LOCAL_SIZE", "MPI_LOCALNRANKS")
_WORLD_SIZES = ("WORLD_SIZE", "OMPI_COMM_WORLD_SIZE", "PMI_SIZE", "SLURM_STEP_NUM_TASKS", "SLURM_NTASKS")


def in_process_group() -> bool:
    return torch.distributed.is_available() and torch.distributed.is_initialized()


def _lightnings_rank() -> tuple[int, int] | None:
    """Ranks that hold parts of one model need the same batches. Only the Trainer that calls us knows which they are."""
    frame = sys._getframe() if {"lightning", "pytorch_lightning"} & sys.modules.keys() else None
    while frame:
        if frame.f_globals.get("__name__", "").endswith(".trainer.trainer"):
            told = getattr(frame.f_locals.get("self"), "distributed_sampler_kwargs", None)
            return (told["rank"], told["num_replicas"]) if told else None
        frame = frame.f_back
    return None


def launched_rank() -> tuple[int, int]:
    """This process's rank and the number of ranks, as the framework, the process group or torchrun has them now."""
    if in_process_group():
        return _lightnings_rank() or (torch.distributed.get_rank(), torch.distributed.get_world_size())
    if {"RANK", "WORLD_SIZE"} <= os.environ.keys() and int(os.environ["WORLD_SIZE"]) > 1:
        return int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
    return 0, 1


def settle_rank(rank: int | None, world_size: int | None) -> tuple[int, int]:
    """What is not given is as launched."""
    own, launched = launched_rank()
    world_size = launched if world_size is None else world_size
    if rank is None and world_size not in (1, launched):
        raise ValueError("give rank together with world_size")
    if rank is None:
        rank = own if world_size != 1 else 0
    if rank >= world_size:
        raise ValueError(f"rank {rank} is not below world_size {world_size}")
    return rank, world_size


def refuse_unknown_ranks() -> None:
    """Several tasks without a process group may be the ranks of one job, or as many jobs."""
    told = os.environ
    # A batch script has Slurm's variables too, and is one process.
    script = "SLURM_JOB_ID" in told and not {"SLURM_STEP_ID", "SLURM_STEPID"} & told.keys()
    for name in _WORLD_SIZES[: -1 if script and told.get("SLURM_PROCID", "0") == "0" else None]:
        if name in told:
            if int(told[name]) > 1 and launched_rank()[1] == 1 and not in_process_group():
                raise UserError(
                    f"{name} is {told[name]}, but there is no process group, so each task would get every sample. Call "
                    "init_process_group before iterating, or give open_loader rank and world_size. If the tasks are "
                    "separate jobs, give rank=0, world_size=1."
                )
            return


def first_told(key: str, value: Any) -> Any:
    """What the first rank that came here told under this key. It waits for nobody, so a rank may come alone."""
    if not in_process_group() or torch.distributed.group.WORLD is None:
        return value
    store = torch.distributed.distributed_c10d._get_default_store()
    key = f"feedbench/{os.environ.get('TORCHELASTIC_RESTART_COUNT', 0)}/{key}"
    return json.loads(store.compare_set(key, "", json.dumps(value)))


def _slurm_ranks(world_size: int) -> int | None:
    environment = os.environ
    counts = (environment.get(f"SLURM_{name}_PER_NODE") for name in ("STEP_TASKS", "TASKS", "NTASKS"))
    # "8(x2),4" stands for two nodes with eight tasks and one with four.
    runs = re.findall(r"(\d+)(?:\(x(\d+)\))?", next(filter(None, counts), ""))
    tasks = [int(count) for count, nodes in runs for _ in range(int(nodes or 1))]
    # Where a task starts ranks of its own, Slurm does not count them.
    if tasks and int(environment.get("SLURM_NTASKS", sum(tasks))) == world_size:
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
