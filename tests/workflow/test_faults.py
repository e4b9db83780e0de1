import errno
import os
import re
import shutil
import subprocess
import time
from contextlib import suppress
from unittest.mock import patch

import psutil
import pytest
from pictures import make_class_folders
from scheduler import RULES
from workflows import TINY_LOADERS, SnakemakeWorkspace, in_private_mounts

from feedbench.workflow.owner import owning

STORES = "results/run/tables/stores.csv"
NAMED = {"store": "hdf5", "encoding": "original"}


def mounted(workspace, set_up, *arguments, **config):
    command = in_private_mounts(set_up, workspace.command(*arguments, **config))
    return subprocess.run(command, cwd=workspace.folder, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)


def test_a_disk_that_is_too_small_is_named_and_the_same_command_then_works(workspace, images, tmp_path, monkeypatch):
    (scratch := tmp_path / "scratch").mkdir()
    settings, usage = {"images": images, "loaders": TINY_LOADERS, "cache_dir": scratch}, shutil.disk_usage
    with monkeypatch.context() as small:
        small.setattr(
            shutil, "disk_usage", lambda at: usage(at)._replace(free=2**20 if scratch in at.parents else 2**40)
        )
        assert "is free; free some space, or set cache_dir" in workspace.refusal(STORES, **settings)
    workspace.run(STORES, **settings)
    assert workspace.table("stores.csv")["samples"].tolist() == [24]


def test_a_disk_that_fills_while_writing_is_named_and_a_read_only_source_is_enough(workspace, images, tmp_path):
    (scratch := tmp_path / "scratch").mkdir()
    # There is room by its size, but it runs out of files.
    set_up = f"mount -t tmpfs -o size=200m,nr_inodes=24 tmpfs {scratch}"
    set_up += f"; mount --bind {images} {images}; mount -o remount,bind,ro {images}"
    settings = {"images": images, "loaders": TINY_LOADERS | {"stores": ["folder"]}, "export": NAMED}
    done = mounted(workspace, set_up, STORES, "export", "--keep-going", **settings, cache_dir=scratch)
    error = done.stdout.rpartition("feedbench: error: ")[2]
    assert re.match(f"{scratch}: the disk is full.* set cache_dir", error), done.stdout[-3000:]
    assert not [task for task in workspace.done() if task.startswith("pack_store")]
    assert workspace.path("export/feedbench.json").exists()


@pytest.mark.parametrize(
    ("writer", "folder", "cure"),
    [
        ("feedbench.preparing.encoding.parts.write_catalogue", "exported", "set export.dir"),
        ("pandas.DataFrame.to_csv", "work/results/cache", "work with -d DIR"),
    ],
)
def test_a_full_disk_is_blamed_on_the_folder_that_was_written(workspace, images, tmp_path, writer, folder, cure):
    """A failed write names no file."""
    full = OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
    settings = {"images": images, "export": NAMED | {"dir": tmp_path / "exported"}, "cache_dir": tmp_path / "scratch"}
    with patch(writer, side_effect=full):
        error = workspace.refusal("export", **settings)
    assert re.match(f"feedbench: error: {tmp_path / folder}[^ ]*: the disk is full.* {cure}", error)


def test_a_file_that_vanished_is_named_and_not_quarantined(workspace, images):
    workspace.run("audit", "--dry-run", images=images)
    (images / "bee/1_003.jpg").unlink()
    assert "bee/1_003.jpg: this file vanished" in workspace.refusal("audit", images=images, rescan=False)
    workspace.run("results/run/tables/manifest.parquet", images=images)
    assert workspace.table("manifest.parquet")["status"].tolist() == ["kept"] * 23


def test_awkward_paths_work_and_snakemakes_own_report_has_the_captions(tmp_path):
    awkward = "a b 'c' \"d\" {e} $f é日"
    workspace = SnakemakeWorkspace(tmp_path / f"work {awkward}")
    images = make_class_folders(tmp_path / awkward, (awkward, "b"))
    export = NAMED | {"dir": tmp_path / f"to {awkward}"}
    settings = {"images": images, "export": export, "name": "my 'run' é", "studies": []}
    assert "audit_shard 1 of 1" in workspace.run("all", "export", **settings)
    view = workspace.folder / "results/my 'run' é"
    assert (view / "figures/dataset.png").exists()
    assert (view / "export").resolve().parent == export["dir"]
    assert (view / "report.html").exists()
    workspace.run("audit", "--report", "own.html", **settings)
    assert RULES["fig_dataset"].split('"""')[1] in (workspace.folder / "own.html").read_text()


@pytest.mark.parametrize(
    ("config", "message"),
    [
        ({"name": "../outside"}, "must be one short folder name"),
        ({"loaders": {"worker": 2}}, 'config key loaders: unknown key "worker"; did you mean "workers"?'),
        ({"images": "/no/such/folder"}, "config key images: /no/such/folder does not exist"),
    ],
)
def test_a_bad_config_is_one_line_before_any_job(workspace, config, message):
    done = workspace.attempt(**config)
    assert done.returncode != 0
    assert message in done.stdout.splitlines()[-1]
    assert "Traceback" not in done.stdout
    assert workspace.done() == {}


def test_a_second_run_in_the_same_folder_is_refused_with_one_line(snakemake_workspace, images):
    with owning(snakemake_workspace.folder / "results/cache"):
        done = snakemake_workspace.attempt("audit", images=images)
    assert done.returncode != 0
    assert f"another run (process {os.getpid()}" in done.stdout.splitlines()[-1]
    assert "Traceback" not in done.stdout


def test_an_ascii_locale_still_gets_its_summary(snakemake_workspace, tmp_path, monkeypatch):
    rows = [f"{size},{size / (0.01 * size + 0.1)},{10**9 + size * 10**8}\n" for size in (2, 4, 8, 16, 32)]
    (tmp_path / "steps.csv").write_text("network,batch_size,ips,peak\n" + "".join(f"réseau,{row}" for row in rows))
    for name, value in {"LC_ALL": "C", "LANG": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}.items():
        monkeypatch.setenv(name, value)
    printed = snakemake_workspace.run("results/run/tables/training_fits.csv", training={"logs": tmp_path / "steps.csv"})
    assert r"r\xe9seau" in printed.partition("== training ==")[2]


def test_sigterm_ends_the_running_job_and_frees_the_folder(workspace):
    (workspace.folder / "endless.py").write_text(
        "import os, time\n\nos.mkdir('started')\ntime.sleep(3600)\nmake = None\n"
    )
    command = workspace.command("training", training={"model": "endless:make", "device": "cpu", "timeout_s": 3600})
    run = psutil.Popen(command, cwd=workspace.folder, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    try:
        while not (workspace.folder / "started").exists():
            assert run.poll() is None
            time.sleep(0.05)
        started = run.children(recursive=True)
        run.terminate()
        assert run.wait(120) != 0
    finally:
        with suppress(psutil.NoSuchProcess):
            run.kill()
    _, left = psutil.wait_procs(started, timeout=60)
    assert [each for each in left if each.status() != psutil.STATUS_ZOMBIE] == []
    with owning(workspace.folder / "results/cache"):
        pass
