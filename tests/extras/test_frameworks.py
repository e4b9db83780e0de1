"""On two ranks, real Accelerate, Trainer and Lightning train through our loaders as through a stock one."""

import re
from pathlib import Path

import pytest
from loopback import run_ranks
from marked_folders import make_marked_folder

from feedbench.files import read_json

COUNT = 29


@pytest.fixture(scope="module")
def seen(tmp_path_factory):
    work = tmp_path_factory.mktemp("frameworks")
    run_ranks(Path(__file__).with_name("frameworks_job.py"), make_marked_folder(work / "images", COUNT), work)
    return lambda run: [read_json(work / f"{rank}.json")[run] for rank in range(2)]


@pytest.mark.parametrize("resumed", ["", " resumed"])
@pytest.mark.parametrize("loader", ["speed_up", "open_dataset"])
@pytest.mark.parametrize("framework", ["accelerate", "trainer", "lightning"])
def test_the_batches_the_schedule_and_the_metrics_are_the_stock_loaders(seen, framework, loader, resumed):
    # Trainer is given a DataLoader by a subclass, and a Dataset as it is.
    stock = "stock given" if (framework, loader) == ("trainer", "speed_up") else "stock"
    assert seen(f"with_{framework} {loader}{resumed}") == seen(f"with_{framework} {stock}{resumed}")


def test_accelerate_counts_each_sample_once_syncs_at_the_end_and_resumes_within_an_epoch(seen):
    notes, resumed = seen("with_accelerate speed_up")[0], seen("with_accelerate speed_up resumed")[0]
    assert sorted(each for epoch, gathered, *_ in notes if epoch == 0 for each in gathered) == list(range(COUNT))
    assert [note[3] for note in notes] == [False, False, True, True] * 2
    assert [note[2] > 0 for note in notes] == [True] * 7 + [False]
    assert [note[:2] for note in resumed] == [note[:2] for note in notes[5:]]


@pytest.mark.parametrize("loader", ["speed_up", "open_dataset"])
def test_trainer_resumes_at_the_next_batch(seen, loader):
    for (unbroken, *_, labels), (resumed, *_) in zip(
        *(seen(f"with_trainer {loader}{each}") for each in ("", " resumed")), strict=True
    ):
        assert (len(unbroken), resumed, len(labels)) == (8, unbroken[5:], COUNT)


def test_lightning_divides_a_sped_up_loader_among_its_ranks(seen):
    first, second = seen("with_lightning speed_up")
    assert (len(first), {each for batch in first[:4] + second[:4] for each in batch}) == (8, set(range(COUNT)))


def test_tensor_parallel_ranks_get_the_same_batches(seen):
    first, second = seen("tensor parallel")
    assert (first, sorted(each for batch in first for each in batch)) == (second, list(range(COUNT)))


def test_open_loader_stops_under_accelerate_with_the_line_to_use(seen):
    assert "feedbench.speed_up(DataLoader(feedbench.open_dataset(path" in seen("open_loader")[0]
    assert seen("by rank") == [4, 4]


def test_the_examples_train(seen):
    assert re.fullmatch(rf"epoch 0: \d+ of {COUNT} samples right\n", seen("train_accelerate")[0])
    assert re.search(r"2 steps, loss \d+\.\d+\n$", seen("train_trainer")[0])
