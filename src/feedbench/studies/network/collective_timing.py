"""Times all-reduce and all-gather in a process group. Every rank runs the same code."""

import math
import random
import socket
import statistics
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import timedelta
from functools import partial
from typing import Any, Self

import torch
import torch.distributed as dist

from feedbench.measuring.ranks import LocalRank
from feedbench.studies.network.settings import CONTENTION, MessageGrid

LEAST_BYTES = 1024
_MOST_CALLS = 200
_CONTENDING_BYTES = (2**22, 2**20, 2**18, 2**16, 2**14)


@dataclass(frozen=True)
class Member:
    """One rank's place in a group."""

    rank: int
    ranks: int
    local_rank: int
    backend: str
    store_file: str | None
    """Where the ranks meet. None for MASTER_ADDR and MASTER_PORT."""
    timeout_s: float

    @classmethod
    def local(cls, place: LocalRank, backend: str) -> Self:
        return cls(place.rank, place.ranks, place.rank, backend, place.store_file, place.timeout_s)


@contextmanager
def joined(member: Member) -> Iterator[torch.device]:
    device = torch.device("cpu")
    if member.backend == "nccl":
        # Slurm may show each task only its own GPU.
        device = torch.device("cuda", member.local_rank % torch.cuda.device_count())
        torch.cuda.set_device(device)
    dist.init_process_group(
        member.backend,
        store=dist.FileStore(member.store_file, member.ranks) if member.store_file else None,
        rank=member.rank,
        world_size=member.ranks,
        timeout=timedelta(seconds=member.timeout_s),
    )
    yield device
    # No rank may leave while another still reads from it.
    slowest(0, device)
    dist.destroy_process_group()


def slowest(seconds: float, device: torch.device) -> float:
    """The largest value among the ranks. It also waits for them all."""
    value = torch.tensor([seconds], device=device)
    dist.all_reduce(value, dist.ReduceOp.MAX)
    return float(value.item())


def seconds_per_call(call: Callable[[], object], calls: int, device: torch.device) -> float:
    """Back to back from a common start, on the slowest rank."""
    slowest(0, device)
    start = time.perf_counter()
    for _ in range(calls):
        call()
    if device.type == "cuda":
        torch.cuda.synchronize(device)
    return slowest((time.perf_counter() - start) / calls, device)


def time_collectives(device: torch.device, most_bytes: int, repeats: int, seconds: float) -> Iterator[dict[str, Any]]:
    """A row per collective, size and repeat. Rounds are shuffled, so that a slow spell does not look like a break."""
    ranks = dist.get_world_size()
    hosts: list[Any] = [None] * ranks
    dist.all_gather_object(hosts, socket.gethostname())
    hardware = f"nccl on {torch.cuda.get_device_name(device)}" if device.type == "cuda" else "gloo"
    facts = {"ranks": ranks, "nodes": len(set(hosts)), "hardware": hardware}
    # Zeros stay finite however often they are summed.
    whole, part = (torch.zeros(most_bytes // 4 // share + 1, device=device) for share in (1, ranks))
    cases: dict[tuple[str, int], Callable[[], object]] = {}
    for power in range(int(math.log2(most_bytes / LEAST_BYTES)) + 1):
        count = (LEAST_BYTES << power) // 4
        cases["all_reduce", 4 * count] = partial(dist.all_reduce, whole[:count])
        if own := count // ranks:
            cases["all_gather", 4 * own * ranks] = partial(
                dist.all_gather_into_tensor, whole[: own * ranks], part[:own]
            )
    # The first calls connect the ranks and allocate. All ranks get the same times, and so the same counts.
    seconds_per_call(next(iter(cases.values())), 5, device)
    calls = {
        case: min(math.ceil(seconds / seconds_per_call(call, 2, device)), _MOST_CALLS) for case, call in cases.items()
    }
    for repeat in range(repeats):
        for case in random.Random(repeat).sample(list(cases), len(cases)):
            taken = seconds_per_call(cases[case], max(calls[case], 2), device)
            yield {"collective": case[0], "bytes": case[1], "seconds": taken, "repeat": repeat, **facts}


def measure_contention(device: torch.device, repeats: int, seconds: float) -> list[float]:
    """The share of an all-reduce's time that compute on the CPU loses beside it: the median, least and most."""
    matrix, messages = torch.ones(256, 256), [torch.zeros(size // 4) for size in _CONTENDING_BYTES]

    def send() -> None:
        for message in messages:
            dist.all_reduce(message)

    def multiply() -> None:
        matrix.mm(matrix)

    def together() -> None:
        pending = []
        for message in messages:
            pending.append(dist.all_reduce(message, async_op=True))
            for _ in range(products):
                multiply()
        for work in pending:
            work.wait()

    # Twice as much compute as communication, so that a free core would hide the messages.
    seconds_per_call(multiply, 3, device)
    send_s = seconds_per_call(send, 3, device)
    products = math.ceil(2 * send_s / len(messages) / seconds_per_call(multiply, 10, device))
    calls, shares = math.ceil(seconds / send_s), []
    for _ in range(repeats):
        compute_s = seconds_per_call(multiply, calls * products * len(messages), device) * products * len(messages)
        shares.append((seconds_per_call(together, calls, device) - compute_s) / seconds_per_call(send, calls, device))
    return [min(max(share, 0.0), 1.0) for share in (statistics.median(shares), min(shares), max(shares))]


def time_local_rank(grid: MessageGrid, place: LocalRank) -> Iterator[dict[str, Any]]:
    """One of the ranks that the workflow starts: NCCL if each can have a GPU."""
    on_gpus = dist.is_nccl_available() and torch.cuda.device_count() >= place.ranks and grid.device != "cpu"
    with joined(Member.local(place, "nccl" if on_gpus else "gloo")) as device:
        most_bytes = grid.most_bytes * (16 if on_gpus else 1)
        contention = [] if on_gpus else measure_contention(device, grid.repeats + 2, grid.seconds)
        for row in time_collectives(device, most_bytes, grid.repeats, grid.seconds):
            yield row | dict(zip(CONTENTION, contention, strict=False))
