import os
import subprocess

import pytest
from pictures import make_class_folders
from workflows import TINY_LOADERS, Workspace, in_private_mounts

from feedbench.workflow.owner import owning

STORES = "results/run/tables/stores.csv"
NAMED = {"store": "hdf5", "encoding": "original"}


def mounted(workspace, set_up, *arguments, **config):
    command = in_private_mounts(set_up, workspace.command(*arguments, **config))
    return subprocess.run(command, cwd=workspace.folder, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)


def test_a_full_disk_is_named_and_the_same_command_then_works(workspace, images, tmp_path):
    (scratch := tmp_path / "scratch").mkdir()
    settings = {"images": images, "loaders": TINY_LOADERS, "cache_dir": scratch}
    done = mounted(workspace, f"mount -t tmpfs -o size=1m tmpfs {scratch}", STORES, **settings)
    assert done.returncode != 0
    assert "is free; free some space, or set cache_dir" in done.stdout.rpartition("feedbench: error:")[2]
    workspace.run(STORES, **settings)
    assert workspace.table("stores.csv")["samples"].tolist() == [24]


def test_a_disk_that_fills_while_writing_is_named(workspace, images, tmp_path):
    (scratch := tmp_path / "scratch").mkdir()
    # There is room by its size, but it runs out of files.
    set_up = f"mount -t tmpfs -o size=200m,nr_inodes=24 tmpfs {scratch}"
    done = mounted(
        workspace, set_up, STORES, images=images, loaders=TINY_LOADERS | {"stores": ["folder"]}, cache_dir=scratch
    )
    assert "the disk is full" in done.stdout.rpartition("feedbench: error:")[2]
    assert not [task for task in workspace.done() if task.startswith("pack_store")]


def test_a_read_only_source_is_enough(workspace, images):
    set_up = f"mount --bind {images} {images}; mount -o remount,bind,ro {images}"
    done = mounted(workspace, set_up, "export", images=images, export=NAMED)
    assert "Exported 24 train images" in done.stdout, done.stdout[-3000:]


def test_a_file_that_vanished_is_named_and_not_quarantined(workspace, images):
    workspace.run("audit", "--dry-run", images=images)
    (images / "bee/1_003.jpg").unlink()
    assert "bee/1_003.jpg: this file vanished" in workspace.refusal("audit", images=images, rescan=False)
    workspace.run("results/run/tables/manifest.parquet", images=images)
    assert workspace.table("manifest.parquet")["status"].tolist() == ["kept"] * 23


def test_awkward_paths_work(tmp_path):
    awkward = "a b 'c' \"d\" {e} $f é日"
    workspace, images = Workspace(tmp_path / f"work {awkward}"), make_class_folders(tmp_path / awkward, (awkward, "b"))
    export = NAMED | {"dir": tmp_path / f"to {awkward}"}
    workspace.run("audit", "export", images=images, export=export, name="my 'run' é")
    view = workspace.folder / "results/my 'run' é"
    assert (view / "figures/dataset.png").exists()
    assert (view / "export").resolve().parent == export["dir"]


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


def test_a_second_run_in_the_same_folder_is_refused(workspace, images):
    with owning(workspace.folder / "results/cache"):
        assert f"another run (process {os.getpid()}" in workspace.refusal("audit", images=images)


def test_an_ascii_locale_still_gets_its_summary(workspace, tmp_path, monkeypatch):
    rows = [f"{size},{size / (0.01 * size + 0.1)},{10**9 + size * 10**8}\n" for size in (2, 4, 8, 16, 32)]
    (tmp_path / "steps.csv").write_text("network,batch_size,ips,peak\n" + "".join(f"réseau,{row}" for row in rows))
    for name, value in {"LC_ALL": "C", "LANG": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}.items():
        monkeypatch.setenv(name, value)
    printed = workspace.run("results/run/tables/training_fits.csv", training={"logs": tmp_path / "steps.csv"})
    assert r"r\xe9seau" in printed.partition("== training ==")[2]
