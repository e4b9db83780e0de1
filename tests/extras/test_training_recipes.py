"""The loader under real Lightning, and the examples with their real libraries."""

import re
import subprocess
import sys
from pathlib import Path

import pytest
from exports import COUNT, export, make_marked
from loopback import run_ranks
from workflows import ROOT

from feedbench.files import read_json

# Each rank has four batches in an epoch. These are within one, at its last batch, and after its end.
CHECKPOINTS = {"step6": 6, "step8": 8, "epoch0": 4}


@pytest.fixture(scope="module")
def exported(tmp_path_factory):
    root = tmp_path_factory.mktemp("recipes")
    return export(root / "work", make_marked(root / "images"), loaders={"size": 32})


@pytest.fixture(scope="module")
def batches(exported, tmp_path_factory):
    folder = tmp_path_factory.mktemp("lightning")
    run_ranks(Path(__file__).with_name("lightning_job.py"), exported, folder, 2, *CHECKPOINTS)
    return lambda run: [read_json(folder / f"{run}-{rank}.json") for rank in range(2)]


def test_two_lightning_ranks_share_each_epoch(batches):
    first, second = batches("unbroken")
    epochs = [[index for epoch, own, _ in first + second if epoch == number for index in own] for number in range(3)]
    assert (len(first), len(second)) == (12, 12)
    assert [sorted(each) for each in epochs] == [list(range(COUNT))] * 3
    assert epochs[0] != epochs[1] != epochs[2]


@pytest.mark.parametrize("checkpoint", CHECKPOINTS)
def test_a_resumed_lightning_run_sees_the_batches_of_an_unbroken_one(batches, checkpoint):
    assert batches(checkpoint) == [rank[CHECKPOINTS[checkpoint] :] for rank in batches("unbroken")]


def test_the_lightning_example_trains_on_two_ranks_and_resumes(exported, tmp_path):
    script = [ROOT / "examples/train_lightning.py", exported, "--batch-size", 8, "--save-every", 2]
    assert "3 steps, 3 in each epoch" in run_ranks(*script, "--devices", 2, cwd=tmp_path)
    # One rank goes on with the 16 samples that two had not reached.
    assert "4 steps, 6 in each epoch" in run_ranks(*script, "--resume", "checkpoints/last.ckpt", cwd=tmp_path)


@pytest.mark.parametrize("name", ["timm", "two_views"])
def test_an_example_trains(exported, name):
    command = [sys.executable, ROOT / f"examples/train_{name}.py", exported, "--size", "32", "--batch-size", "16"]
    done = subprocess.run(command, capture_output=True, text=True)
    assert re.fullmatch(r"epoch 0: 2 batches, loss \d+\.\d+\n", done.stdout), done.stderr[-3000:]
