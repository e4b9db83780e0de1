"""`watch` around a plain DataLoader, which real Lightning, Accelerate and Trainer divide between two ranks."""

import json
from pathlib import Path

import pytest
from loopback import run_ranks

from feedbench.files import read_json

WAYS = ["accelerate", "trainer", "trainer_own_loader", "lightning", "lightning_hook"]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("watched")
    run_ranks(Path(__file__).with_name("watched_job.py"), folder, cwd=folder)
    return folder


@pytest.mark.parametrize("way", WAYS)
def test_each_rank_gets_its_own_samples(folder, way):
    first, second = (read_json(folder / f"{way}-{rank}.json") for rank in range(2))
    epochs = [first[:24] + second[:24], first[24:] + second[24:]]
    assert [sorted(each) for each in epochs] == [list(range(48))] * 2
    assert epochs[0] != epochs[1]


@pytest.mark.parametrize("way", WAYS)
def test_each_rank_is_still_measured(folder, way):
    last = {row["rank"]: row for row in map(json.loads, (folder / f"{way}.log").read_text().splitlines())}
    # The first of the two epochs is start-up.
    assert [(last[rank]["steps"], last[rank]["samples"], last[rank]["world_size"]) for rank in (0, 1)] == [
        (6, 24, 2)
    ] * 2
