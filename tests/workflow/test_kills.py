"""The workflow is stopped once in every stage, and must resume to what an undisturbed run gives."""

import os
import random
import signal
import subprocess
import time
from contextlib import suppress

import pandas as pd
import psutil
from workflows import TINY_LOADERS, SnakemakeWorkspace, Workspace, in_private_mounts, stages

from feedbench.files import read_json

TARGETS = ("all", "export")
UNTIMED = (
    *("tables/manifest.parquet", "tables/quarantine.csv", "tables/workers.csv", "tables/previews.npz"),
    *("selected.npy", "not_selected.npy", "writer_statistics.csv", "export/feedbench.json"),
)
SETTINGS = {
    "effort": "quick",
    "loaders": TINY_LOADERS,
    "layouts": {"samples": 24, "libraries": "h5py", "layouts": "single_array", "codecs": "none", "patterns": "whole"},
    "training": {"methods": "baseline", "batch_sizes": [1, 2], "repeats": 1, "seconds": 0.01},
    "network": {"batch_size": 2},
    "advice": {"demand": 5000},
    "export": {"store": "ffcv", "encoding": "jpeg-48-90", "shard_samples": 12},
}
# Snakemake alone, whose jobs would live on; everything at once; Ctrl-C; and a scheduler's request.
STOPS = ((os.kill, signal.SIGKILL), (os.killpg, signal.SIGKILL), (os.killpg, signal.SIGINT), (os.kill, signal.SIGTERM))


def started_stages(workspace, but=()):
    folders = (folder for folder in workspace.folder.glob("results/cache/*") if folder.name not in but)
    locked = {folder.name for folder in folders if any(folder.glob("*/lock"))}
    return locked | ({"figures"} if list(workspace.folder.glob("results/run/figures/*")) else set())


def descendants(tag):
    """Every process that the runs started inherits the tag, also once it is an orphan."""
    found = []
    for process in psutil.process_iter():
        with suppress(psutil.Error):
            found += [process] if process.environ().get("FEEDBENCH_TEST_TAG") == tag else []
    return found


def eventually(condition, seconds=30):
    """It counts its tries, since the clock would go on while the machine is suspended."""
    return any(condition() or time.sleep(0.1) for _ in range(10 * seconds))


def test_a_run_that_is_killed_in_every_stage_resumes_to_the_same_outputs(images, tmp_path):
    (images / "cat/broken.jpg").write_bytes(b"\xff\xd8\xff")
    table = tmp_path / "annotations.csv"
    table.write_text(
        "selected,estimateTime,worker_id,assignment_id\n"
        + "".join(f"{int(n % 7 > 0)},{300 + n},w{n % 3},a{n}\n" for n in range(25))
    )
    settings = {"images": images, "annotations": table, **SETTINGS}
    clean, troubled = Workspace(tmp_path / "clean"), SnakemakeWorkspace(tmp_path / "troubled")
    (shared_memory := tmp_path / "shm").mkdir()
    command = in_private_mounts(f"mount --bind {shared_memory} /dev/shm", troubled.command(*TARGETS, **settings))
    clean.run("audit", "annotations", "convert", "export", **settings)

    chance, killed, tag, log = random.Random(0), set(), str(tmp_path), tmp_path / "log.txt"

    while True:
        with log.open("w") as output:
            run = subprocess.Popen(
                command,
                cwd=troubled.folder,
                env={**os.environ, "FEEDBENCH_TEST_TAG": tag},
                stdout=output,
                stderr=subprocess.STDOUT,
                start_new_session=True,
                preexec_fn=lambda: signal.signal(signal.SIGINT, signal.default_int_handler),
            )
        while run.poll() is None and started_stages(troubled, but=killed) <= killed:
            time.sleep(0.03)
        if run.poll() is not None:
            break
        # Timed jobs last seconds, and the others far less.
        timed = any(
            read_json(each)["machine"]
            for stage in started_stages(troubled) - killed
            for each in troubled.folder.glob(f"results/cache/{stage}/*/settings.json")
        )
        time.sleep(chance.uniform(0, 3 if timed else 0.1))
        send, number = chance.choice(STOPS)
        send(run.pid, number)
        assert eventually(lambda run=run: run.poll() is not None, 120), log.read_text()[-5000:]
        assert eventually(lambda: not descendants(tag)), [each.cmdline() for each in descendants(tag)]
        killed |= started_stages(troubled)
    assert run.returncode == 0, log.read_text()[-5000:]

    assert killed == stages(troubled.done()) | {"figures"} > {"confirm_finalists", "read_layout", "profile_training"}
    assert list(shared_memory.iterdir()) == []
    for name in UNTIMED:
        assert troubled.path(name).read_bytes() == clean.path(name).read_bytes(), name
    pd.testing.assert_frame_equal(
        *(each.table("stores.csv").filter(regex="^(?!.*convert_s)") for each in (clean, troubled))
    )
    assert set(troubled.table("loaders.csv")["status"]) == {"ok"}
    assert "Nothing to be done" in troubled.run(*TARGETS, **settings)
