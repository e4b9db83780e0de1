"""Each rank gets its own samples and cores under any launcher, or is told why it cannot."""

import os
from itertools import islice
from pathlib import Path

import pytest
import torch
from exports import COUNT, index_in
from loopback import run_ranks
from torch.utils.data import DataLoader, IterableDataset

import feedbench
from feedbench.errors import UserError
from feedbench.files import read_json
from feedbench.loading import ranks


def opened(folder, **options):
    return feedbench.open_loader(folder, **{"size": 8, "batch_size": 4, "workers": 0, "pad": False, **options})


def seen(batches):
    return [index for images, _ in batches for index in index_in(images)]


@pytest.fixture(scope="module")
def outcomes(marked, tmp_path_factory):
    folder = tmp_path_factory.mktemp("ranks")
    run_ranks(Path(__file__).with_name("disagreeing.py"), marked("webdataset"), folder)
    return lambda case: [read_json(folder / f"{rank}.json")[case] for rank in range(2)]


@pytest.mark.parametrize(
    ("case", "cure"),
    [("seeds", "with one seed"), ("caches", "through a cache of"), ("long look", "call loader.set_epoch")],
)
def test_ranks_that_disagree_on_the_order_are_stopped(outcomes, case, cure):
    assert [cure in each for each in outcomes(case) if isinstance(each, str)] == [True]


@pytest.mark.parametrize("case", ["workers", "look"])
def test_unequal_workers_or_one_ranks_look_lose_no_sample(outcomes, case):
    first, second = outcomes(case)
    assert sorted(first + second) == list(range(COUNT))


def test_a_stream_resumes_with_unequal_workers_without_a_process_group(marked):
    found = []
    for rank in range(2):
        before, after = (opened(marked("parquet"), seed=0, rank=rank, world_size=2, workers=n) for n in (0, 2 * rank))
        found += seen(islice(before, 2))
        after.load_state_dict(before.state_dict())
        found += seen(after)
    assert sorted(found) == list(range(COUNT))


def test_torchruns_variables_divide_the_samples_before_there_is_a_process_group(marked, monkeypatch):
    folder, found = marked(), []
    for rank in range(3):
        monkeypatch.setattr(os, "environ", {"WORLD_SIZE": "3", "RANK": str(rank)})
        found += seen(opened(folder, seed=0))
    assert sorted(found) == list(range(COUNT))


@pytest.mark.parametrize(
    ("environment", "refused"),
    [
        ({"WORLD_SIZE": "2"}, True),
        ({"SLURM_NTASKS": "2", "SLURM_PROCID": "0"}, True),
        ({"SLURM_NTASKS": "2", "SLURM_PROCID": "0", "SLURM_JOB_ID": "7", "SLURM_STEP_ID": "0"}, True),
        ({"OMPI_COMM_WORLD_SIZE": "2"}, True),
        ({"SLURM_NTASKS": "2", "SLURM_PROCID": "0", "SLURM_JOB_ID": "7"}, False),
        ({"SLURM_NTASKS": "2", "SLURM_STEP_NUM_TASKS": "1", "SLURM_JOB_ID": "7", "SLURM_STEP_ID": "0"}, False),
    ],
)
def test_several_tasks_without_a_process_group_must_say_what_they_are(marked, monkeypatch, environment, refused):
    folder = marked()
    monkeypatch.setattr(os, "environ", environment)
    next(iter(opened(folder)))
    if refused:
        with pytest.raises(UserError, match="each task would get every sample"):
            list(opened(folder))
    assert len(seen(opened(folder, **{"rank": 0, "world_size": 1} if refused else {}))) == COUNT


def test_a_loader_refuses_to_run_in_a_dataloaders_workers(marked):
    class Wrapped(IterableDataset):
        def __iter__(self):
            return iter(loader)

    loader = opened(marked())
    assert len(seen(DataLoader(Wrapped(), None))) == COUNT
    with pytest.raises(UserError, match="once per worker"):
        list(DataLoader(Wrapped(), None, num_workers=1))


@pytest.mark.parametrize(
    ("environment", "world_size", "own", "expected"),
    [
        ({"LOCAL_WORLD_SIZE": "8"}, 16, 128, 16),
        ({"LOCAL_WORLD_SIZE": "8"}, 8, 16, 16),
        ({"LOCAL_WORLD_SIZE": "8"}, 8, 64, 16),
        ({}, 8, 128, 16),
        ({"SLURM_TASKS_PER_NODE": "8(x2),4", "SLURM_NTASKS": "20", "SLURM_NODEID": "1"}, 20, 128, 16),
        ({"SLURM_TASKS_PER_NODE": "8(x2),4", "SLURM_NTASKS": "20", "SLURM_NODEID": "2"}, 20, 128, 32),
        ({"SLURM_TASKS_PER_NODE": "1(x2)", "SLURM_NTASKS": "2", "SLURM_NNODES": "2"}, 16, 128, 16),
        ({"SLURM_TASKS_PER_NODE": "8", "SLURM_CPUS_ON_NODE": "32"}, 8, 32, 4),
        ({"SLURM_TASKS_PER_NODE": "1", "SLURM_NNODES": "1", "SLURM_CPUS_ON_NODE": "64"}, 8, 64, 8),
        ({"OMPI_COMM_WORLD_LOCAL_SIZE": "8"}, 32, 16, 16),
    ],
)
def test_ranks_divide_128_cores_under_any_launcher(marked, monkeypatch, environment, world_size, own, expected):
    folder = marked()
    monkeypatch.setattr(os, "environ", environment)
    monkeypatch.setattr(os, "sched_getaffinity", lambda process: range(128 if process else own))
    monkeypatch.setattr(ranks, "usable_cores", lambda: own)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 0)
    assert opened(folder, workers=None, rank=0, world_size=world_size).workers == expected
