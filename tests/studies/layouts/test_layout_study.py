"""The plan, and the study through the real workflow."""

from itertools import product

import h5py
import numpy as np
import pytest
import yaml
from workflows import ROOT

from feedbench.errors import UserError
from feedbench.files import sha256
from feedbench.preparing.sample import SampleSettings, draw_sample
from feedbench.studies.layouts.arrays import make_thumbnails
from feedbench.studies.layouts.choices import LAYOUTS, LIBRARIES, PATTERNS
from feedbench.studies.layouts.settings import ThumbnailSettings
from feedbench.workflow.config import load_config
from feedbench.workflow.planner import Site, closure, needs_of, settings_of
from feedbench.workflow.planning.layouts import file_forms
from feedbench.workflow.planning.run import make_plan

SHORT = {"seconds": 0.002, "repeats": 2}


@pytest.mark.parametrize("effort", ["quick", "standard", "thorough"])
def test_every_effort_covers_all_layouts_in_both_libraries(effort):
    planned = file_forms(load_config({"effort": effort}))
    assert {(each.library, each.layout) for each in planned} == set(product(LIBRARIES, LAYOUTS))


def test_the_example_has_three_layouts_with_three_codecs_at_level_9(tmp_path):
    example = yaml.safe_load((ROOT / "config/examples/mnist_layouts.yaml").read_text())
    example["layouts"]["arrays"] = tmp_path
    planned = {(each.layout, each.codec, each.level) for each in file_forms(load_config(example))}
    assert planned >= set(product(LAYOUTS, ("zlib", "bzip2", "blosc"), [9]))


def test_each_library_gets_the_codecs_that_it_has():
    given = {"layouts": "single_array", "codecs": "GZIP,lzf", "levels": "1,9", "chunk_rows": "50,Automatic"}
    planned = {each.name for each in file_forms(load_config({"layouts": given}))}
    files = ("pytables-single_array-zlib-1", "pytables-single_array-zlib-9", "h5py-single_array-lzf")
    files += ("h5py-single_array-gzip-1", "h5py-single_array-gzip-9")
    assert planned == {f"{file}-{rows}" for file in files for rows in (50, "auto")}


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"libraries": "pytables", "codecs": "lzf"}, 'pytables has no codec "lzf".*add h5py'),
        ({"libraries": "h5py", "codecs": "bzip2"}, 'h5py has no codec "bzip2".*add pytables'),
        ({"codecs": "snappy"}, "layouts.codecs: .*'zlib'.*snappy"),
        ({"levels": 10}, "layouts.levels: .*less than or equal to 9"),
        ({"chunk_rows": [0]}, 'layouts.chunk_rows: "0" is neither'),
        ({"layouts": "single_array", "patterns": "walk"}, "none of the patterns applies"),
    ],
)
def test_impossible_settings_are_refused(given, message):
    with pytest.raises(UserError, match=message):
        load_config({"layouts": given})


def test_more_samples_than_memory_holds_are_refused(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    np.save("x.npy", np.zeros((100, 1000), np.uint8))
    with pytest.raises(UserError, match=r"layouts\.samples: 100 samples take 100 kB.*at most 30"):
        make_plan(load_config({"layouts": {"arrays": "x.npy"}}), Site("test", 1, 0, 90_000))


def test_thumbnails_are_distinct_and_keep_their_class(tmp_path, monkeypatch, images):
    monkeypatch.chdir(tmp_path)
    plan = make_plan(load_config({"images": images, "layouts": {"samples": 48}}), Site("test", 1, 0, 0))
    tasks = closure([plan.published["tables/layouts.csv"].task])
    (thumbnails,) = (task for task in tasks if task.stage == "make_thumbnails")
    (sample,) = needs_of(thumbnails)["sample"]
    (listing,) = needs_of(sample)["listing"]
    plan.make_now(
        sample,
        lambda out: draw_sample(
            settings_of(sample, SampleSettings), listing=listing.out, filtered=None, out=out, threads=1
        ),
    )
    make_thumbnails(settings_of(thumbnails, ThumbnailSettings), sample=sample.out, out=tmp_path, threads=1)
    arrays, labels = (np.load(tmp_path / name) for name in ("arrays.npy", "labels.npy"))
    assert arrays.shape == (48, 32, 32, 3)
    assert len(np.unique(arrays, axis=0)) == 48
    assert np.bincount(labels).tolist() == [16, 16, 16]


def test_the_study_measures_arrays_and_own_files_and_a_new_codec_only_itself(workspace, tmp_path):
    arrays, labels = np.random.default_rng(0).integers(0, 4, (40, 8, 8), np.uint8), np.arange(40)
    np.savez(tmp_path / "set.npz", x=arrays, y=labels)
    with h5py.File(own := tmp_path / "my {own} file.h5", "w") as file:
        file.create_dataset("raw/input", data=arrays[:30], compression="lzf", chunks=(5, 8, 8))
        file["raw/output"] = labels[:30]
    before = sha256(own), own.stat().st_mtime_ns
    given = {"arrays": tmp_path / "set.npz", "files": own, "layouts": "single_array", "chunk_rows": 8, **SHORT}

    printed = workspace.run("layouts", layouts={**given, "codecs": ["bzip2"]})
    table = workspace.table("layouts.csv", text=["chunk_rows"])
    statuses = set(table[["library", "codec", "chunk_rows", "status"]].itertuples(index=False, name=None))
    assert statuses == {
        ("pytables", "bzip2", "8", "ok"),
        ("h5py", "lzf", "5", "ok"),
        ("pytables", "lzf", "5", "skipped: PyTables cannot read lzf"),
    }
    written = table[~table["own_file"]]
    assert set(written["pattern"]) == set(PATTERNS) - {"walk"}
    assert (written["file_bytes"] == (workspace.folder / written["file"].iloc[0]).stat().st_size).all()
    assert np.allclose(written["bytes_per_s"], written["samples_per_s"] * (64 + 8))
    assert (written["write_s"] > 0).all()
    assert "To read it at random: pytables single_array, bzip2 5, chunks of 8" in printed
    assert "no bzip2 for h5py" in printed
    assert all(workspace.path(f"figures/{name}.png").exists() for name in ("layouts", "compression"))
    assert (sha256(own), own.stat().st_mtime_ns) == before

    redone = workspace.redone("results/run/tables/layouts.csv", layouts={**given, "codecs": ["bzip2", "lzf"]})
    assert [task.rpartition("-")[0] for task in redone] == [
        "rank_layouts/layouts",
        "read_layout/files",
        "read_layout/h5py-single_array-lzf-8",
        "write_layout/files",
        "write_layout/h5py-single_array-lzf-8",
    ]
