"""The promises of the cache. Each test starts from the same finished run."""

import copy
import io
import os
import re
import shutil
import time
from contextlib import chdir, redirect_stdout
from unittest.mock import patch

import pytest
from pictures import make_class_folders, picture
from PIL import Image
from workflows import TINY_LOADERS, SnakemakeWorkspace, Workspace, snapshot, stages

from feedbench.cli import main
from feedbench.digests import library_version
from feedbench.files import read_json, write_json
from feedbench.workflow.planner import Planner, Site
from feedbench.workflow.planning.training import PROFILE
from feedbench.workflow.tasks import Cost

TABLE = "results/run/tables/loaders.csv"
MEASURING = {"screen_loader", "tune_loader", "confirm_finalists"}


class Study(Workspace):
    def __init__(self, root):
        super().__init__(root / "work")
        self.images = make_class_folders(root / "images")

    @property
    def real(self):
        return SnakemakeWorkspace(self.folder)

    def settings(self, **loaders):
        return {"images": self.images, "loaders": TINY_LOADERS | loaders}


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    study = Study(tmp_path_factory.mktemp("cache"))
    study.source = snapshot(study.images)
    study.first = study.settings(page_cache=["warm", "cold"])
    study.printed = study.real.run("loaders", "--cores", "2", "--jobs", "2", **study.first)
    return study


@pytest.fixture
def study(finished, tmp_path):
    study = copy.copy(finished)
    study.folder = shutil.copytree(finished.folder, tmp_path / "work")
    return study


def feedbench(study, *arguments):
    with chdir(study.folder), patch("sys.argv", ["feedbench", *arguments]), redirect_stdout(io.StringIO()) as printed:
        main()
    return printed.getvalue()


def test_every_stage_has_rows_and_the_run_ends_with_the_ranking(study):
    rows = study.table("loaders.csv")
    assert set(rows["status"]) == {"ok"}
    assert set(zip(rows["stage"], rows["store"], strict=True)) == {
        (stage, store) for stage in ("screen", "tune", "confirm") for store in ("source", "hdf5_packed")
    }
    assert (rows.loc[rows["page_cache"] == "cold", "samples"] == 24).all()
    assert (rows[["samples_per_s", "first_batch_s", "peak_memory_bytes"]] > 0).all(axis=None)
    assert rows["versions"].str.contains("torch").all()
    assert "hdf5_packed / raw-32 / threads" in study.printed
    one_round = "stage == 'confirm' and store == 'source' and repeat == 1"
    times, row = study.table("batch_times.parquet").query(one_round, engine="python"), rows.query(one_round).iloc[0]
    assert 8 * len(times) / times["seconds"].sum() == pytest.approx(row["samples_per_s"])


def test_a_timed_job_overlaps_no_other(study):
    # A job creates its lock when it starts, and its marker when it ends.
    spans = [
        (lock.parts[-3], lock.stat().st_mtime_ns, lock.with_name("done.json").stat().st_mtime_ns)
        for lock in study.folder.glob("results/cache/*/*/lock")
    ]
    spans += [("figure", png.stat().st_mtime_ns, png.stat().st_mtime_ns) for png in study.path("figures").glob("*.png")]
    timed = [span for span in spans if span[0] in MEASURING]
    assert {span[0] for span in timed} == MEASURING

    for own in timed:
        # A candidate's own task is written by the job that times it.
        assert [span for span in spans if span[0] != own[0] and span[1] < own[2] and own[1] < span[2]] == []


def test_a_second_run_does_nothing_after_a_dry_run_and_a_cleaning_and_without_snakemakes_records(study):
    before = study.done()
    assert "screen_loader" in study.real.run("loaders", "--dry-run", **study.settings(size=16))
    feedbench(study, "clean", "--delete")
    assert study.done() == before
    shutil.rmtree(study.folder / ".snakemake")
    printed = study.real.run("loaders", **study.first)
    assert "Nothing to be done" in printed
    assert "hdf5_packed / raw-32 / threads" in printed.partition("== loaders ==")[2]


def test_forcing_a_figure_redraws_it_alone_and_tells_only_of_that(study):
    before = {png.name: png.stat().st_mtime_ns for png in study.path("figures").iterdir()}
    done, printed = study.done(), study.real.run("fig_throughput", "-f", **study.first)
    assert study.done() == done
    assert f"Results: {study.path('figures/throughput.png')}" in printed
    assert "== loaders ==" not in printed
    changed = {png.name for png in study.path("figures").iterdir() if png.stat().st_mtime_ns != before[png.name]}
    assert changed == {"throughput.png", "throughput.pdf"}


def test_a_key_for_another_engine_or_study_measures_nothing(study):
    settings = study.settings(page_cache=["warm", "cold"], ffcv={"os_cache": False}, timeout_s=99)
    redone = study.redone(TABLE, **settings, advice={"cores_per_node": 64})
    assert stages(redone) == {"choose_finalists", "tabulate_loaders"}


def test_a_new_store_is_screened_alone_changing_back_redoes_nothing_and_clean_removes_it(study):
    before = study.path("tables/loaders.csv").read_bytes()
    redone = study.redone(
        TABLE, **study.settings(page_cache=["warm", "cold"], stores=["hdf5_packed", "lmdb"], finalists=1)
    )
    screened = [task for task in redone if task.startswith(("screen", "pack", "encode"))]
    assert [task.split("-")[0] for task in screened] == [
        "pack_store/lmdb",
        "screen_loader/candidates",
        "screen_loader/lmdb",
    ]
    assert "lmdb" in set(study.table("loaders.csv")["store"])
    assert study.redone(TABLE, **study.first) == []
    assert study.path("tables/loaders.csv").read_bytes() == before

    assert "pack_store" in feedbench(study, "clean")
    assert len(list(study.folder.glob("results/cache/pack_store/*"))) == 2
    feedbench(study, "clean", "--delete")
    assert [path.name.split("-")[0] for path in study.folder.glob("results/cache/pack_store/*")] == ["hdf5_packed"]
    assert "Nothing to be done" in study.run(TABLE, **study.first)


def test_clean_with_timings_and_forcerun_both_measure_again_and_convert_nothing(study):
    timed = {task for task in study.done() if stages([task]) <= MEASURING}
    feedbench(study, "clean", "--timings")
    redone = study.redone(TABLE, **study.first)
    assert set(redone) >= timed
    assert stages(redone) == MEASURING | {"choose_finalists", "tabulate_loaders"}

    screening = next(task for task in timed if task.startswith("screen_loader/candidates"))
    forced = study.real.redone(f"results/cache/{screening}/done.json", "--force", **study.first)
    assert set(forced) == {task for task in timed if task.startswith("screen_loader")}


def test_clean_keeps_the_finalists_after_a_dry_run_found_a_failed_measurement(study):
    marker = next(study.folder.glob("results/cache/screen_loader/candidates-*/done.json"))
    write_json(marker, read_json(marker) | {"failed": True})
    study.run("loaders", "--dry-run", **study.first)
    feedbench(study, "clean", "--delete")
    assert len(list(study.folder.glob("results/cache/confirm_finalists/*/out/measured.json"))) == 1


def test_a_run_with_other_keys_says_what_it_removed(study):
    printed = study.run("results/run/tables/quarantine.csv", **study.settings(size=16))
    assert "Removed from results/run, as they came from other settings or images: 5 figures, " in printed
    assert not study.path("figures/throughput.png").exists()
    assert study.redone(TABLE, **study.first) == []


def test_progress_names_the_work(finished):
    assert re.search(r"^\[\d+/\d+\] pack_store hdf5_packed-raw-32", finished.printed, re.MULTILINE)
    assert [
        words for words in ("Finished jobid", "Job stats", "at least") if words in finished.printed.split("==")[0]
    ] == []


def test_compare_draws_two_runs_and_names_what_differs(study, monkeypatch, tmp_path, capsys):
    other = shutil.copytree(study.path(""), tmp_path / "other")
    rows = study.table("loaders.csv")
    assert set(zip(rows["size"], rows["pipeline"], strict=True)) == {(32, "train")}
    rows.assign(size=96, flip=0.25).drop(columns="images").to_csv(other / "tables/loaders.csv", index=False)
    monkeypatch.setattr(
        "sys.argv", ["feedbench", "compare", str(study.path("")), str(other), "-o", str(tmp_path / "c.png")]
    )
    main()
    assert "in run, and" in Image.open(tmp_path / "c.png").info["Title"]
    assert capsys.readouterr().out.splitlines()[1:-1] == [
        "  size: 32 in run, 96 in other",
        "  flip: default in run, 0.25 in other",
        "  images: 24 in run, not recorded in other",
    ]


def test_a_name_without_images_leaves_that_names_results_alone(study):
    before = snapshot(study.path(""))
    assert "without `images` this run would replace them with the demo's" in study.refusal("audit")
    shutil.rmtree(study.folder / "results/cache")
    assert "give the same keys as before, or another name" in study.refusal("audit")
    assert snapshot(study.path("")) == before


def test_the_source_was_only_read(study):
    assert snapshot(study.images) == study.source


def test_a_damaged_store_is_rebuilt(workspace, images, tmp_path):
    settings = {"images": images, "loaders": TINY_LOADERS, "cache_dir": tmp_path / "scratch {disk}"}
    workspace.run("results/run/tables/stores.csv", **settings)
    (shard,) = (tmp_path / "scratch {disk}").glob("pack_store/*/out/store/*.h5")
    whole = shard.read_bytes()
    shard.write_bytes(whole[:-1] + bytes([whole[-1] ^ 1]))
    assert stages(workspace.redone("results/run/tables/stores.csv", **settings)) == {"pack_store", "list_stores"}
    assert shard.read_bytes() == whole


def test_added_replaced_and_removed_images_are_noticed_and_only_their_shard_is_decoded(workspace, tmp_path):
    images = make_class_folders(tmp_path / "images", per_class=200, width=8, height=8)
    manifest, new = "results/run/tables/manifest.parquet", images / "bee/new.jpg"

    def audited(**more):
        redone = workspace.redone(manifest, images=images, **more)
        return sum(task.startswith("audit_shard") for task in redone), len(workspace.table("manifest.parquet"))

    assert audited() == (4, 600)
    Image.fromarray(picture(0)).save(new)
    assert "rescan is false" in workspace.run(manifest, images=images, rescan=False)
    assert len(workspace.table("manifest.parquet")) == 600
    assert audited() == (1, 601)
    new.write_bytes(bytes(new.stat().st_size))
    os.utime(new, ns=(time.time_ns(), time.time_ns() + 10**9))
    assert audited() == (1, 601)
    assert (workspace.table("manifest.parquet")["status"] == "quarantined").sum() == 1
    new.unlink()
    assert audited() == (0, 600)


@pytest.mark.parametrize(("gpus", "keys"), [(1, 2), (0, 1)])
def test_another_gpu_repeats_only_the_tasks_that_use_it(tmp_path, monkeypatch, gpus, keys):
    monkeypatch.chdir(tmp_path)
    planners = [Planner(Site("node", 2, 1, 10**9, gpu_model=model)) for model in ("A100", "H100")]
    assert len({planner.add(PROFILE, "net", cost=Cost(gpus=gpus)) for planner in planners}) == keys


def test_a_key_covers_library_versions_and_not_where_they_are_installed(workspace, images, tmp_path, monkeypatch):
    def audit_with_pillow(version):
        record = tmp_path / f"site-{version}" / f"pillow-{version}.dist-info"
        record.mkdir(parents=True)
        (record / "METADATA").write_text(f"Name: pillow\nVersion: {version}\n")
        with monkeypatch.context() as context:
            context.syspath_prepend(record.parent)
            context.setattr("feedbench.workflow.planner.library_version", library_version.__wrapped__)
            return stages(workspace.redone("results/run/tables/manifest.parquet", images=images))

    workspace.run("results/run/tables/manifest.parquet", images=images)
    (settings,) = workspace.folder.glob("results/cache/audit_shard/*/settings.json")
    assert audit_with_pillow(read_json(settings)["libraries"]["pillow"]) == set()
    assert audit_with_pillow("99.0") == {"audit_shard", "merge_audit"}
