"""A candidate that fails becomes a row, and the rest of the study still comes."""

import subprocess

from workflows import TINY_LOADERS, in_private_mounts

HANGS_IN_THREADS = """
import os, time, traceback

def augment(image):
    if os.path.exists("broken") and any("engines/threads" in each.filename for each in traceback.extract_stack()):
        time.sleep(3600)
    return image
"""


def test_a_hanging_candidate_becomes_a_row_and_is_measured_once_mended(workspace, images):
    (workspace.folder / "mine.py").write_text(HANGS_IN_THREADS)
    (workspace.folder / "broken").touch()
    settings = {"images": images, "loaders": TINY_LOADERS | {"transform": "mine:augment", "timeout_s": 15}}
    printed = workspace.run("fig_throughput", **settings)
    statuses = workspace.table("loaders.csv").groupby("engine")["status"].agg(set).to_dict()
    assert statuses == {"threads": {"hung: no progress for 15 s"}, "imagefolder": {"ok"}}
    assert "hdf5_packed / raw-32 / threads: hung" in printed
    assert workspace.path("figures/throughput.png").exists()

    (workspace.folder / "broken").unlink()
    redone = workspace.redone("fig_throughput", **settings)
    assert set(workspace.table("loaders.csv")["status"]) == {"ok"}
    assert not [task for task in redone if "source" in task or task.startswith(("pack", "encode"))]

    (workspace.folder / "mine.py").write_text(HANGS_IN_THREADS + "# Edited\n")
    assert "screen_loader" in workspace.run("fig_throughput", "--dry-run", **settings)


def test_a_small_dev_shm_is_named_and_the_threads_engine_still_runs(workspace, images):
    command = workspace.command("advice", images=images, loaders=TINY_LOADERS | {"size": 224})
    small = in_private_mounts("mount -t tmpfs -o size=256k tmpfs /dev/shm", command)
    done = subprocess.run(small, cwd=workspace.folder, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr[-3000:]
    assert "baseline (imagefolder): /dev/shm is too small" in done.stdout
    assert "hdf5_packed in raw-32 with the threads engine" in done.stdout


def test_the_grid_goes_on_after_one_setting_fails(workspace, images):
    (workspace.folder / "mine.py").write_text(
        "from torch.utils.data import get_worker_info\n\n"
        "def augment(image):\n"
        "    if get_worker_info() and get_worker_info().num_workers == 2:\n"
        "        raise RuntimeError('one worker only')\n"
        "    return image\n"
    )
    loaders = TINY_LOADERS | {"transform": "mine:augment", "search": "grid", "workers": [1, 2], "batch_sizes": [8, 4]}
    loaders |= {"engines": ["torch"], "whole_epochs": True}
    workspace.run("results/run/tables/loaders.csv", images=images, loaders=loaders)
    rows = workspace.table("loaders.csv").query("engine == 'torch'")
    assert set(rows["stage"]) == {"tune", "confirm"}
    assert rows.groupby("workers")["status"].agg(set).to_dict() == {
        1: {"ok"},
        2: {"failed: RuntimeError: one worker only"},
    }
    assert set(rows.loc[rows["status"] == "ok", "batch_size"]) == {4, 8}
    assert set(rows.loc[rows["status"] == "ok", "samples"]) == {24}


def test_a_run_that_measures_no_loader_fails_and_still_reports_why(workspace, images):
    (workspace.folder / "mine.py").write_text("def augment(image):\n    raise RuntimeError('out of order')\n")
    settings = {"images": images, "studies": ["loaders"], "loaders": TINY_LOADERS | {"transform": "mine:augment"}}
    assert "No loader could be measured" in workspace.refusal(**settings)
    assert set(workspace.table("loaders.csv")["status"]) == {"failed: RuntimeError: out of order"}
    assert "out of order" in workspace.path("report.html").read_text()

    screened = {task: time for task, time in workspace.done().items() if task.startswith("screen_loader")}
    assert "No loader could be measured" in workspace.refusal("results/run/tables/loaders.csv", **settings)
    assert [workspace.done()[task] != time for task, time in screened.items()] == [True] * 3
