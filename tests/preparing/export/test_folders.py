"""An export never changes what it delivers, and its pictures are stored once."""

import os
import shutil
from contextlib import chdir

import pytest
from exports import COUNT, export, make_marked

import feedbench
from feedbench.preparing.export.link import opening_line
from feedbench.workflow.cleaning import unfinished_exports


@pytest.fixture(scope="module")
def table(tmp_path_factory):
    return make_marked(tmp_path_factory.mktemp("folders") / "images")


def pictures(folder):
    return sorted(file for file in folder.rglob("*") if file.suffix in (".h5", ".ppm", ".ffcv"))


def shapes(folder):
    images, _ = next(iter(feedbench.open_loader(folder, batch_size=2)))
    return [each.shape[-1] for each in images] if isinstance(images, list) else images.shape[-1]


@pytest.mark.parametrize("store", ["hdf5_packed", "folder", "ffcv"])
def test_other_settings_get_another_folder_with_the_same_pictures(table, tmp_path, store):
    changes = [
        {"loaders": {"pipeline": "eval", "size": 32}},
        {"loaders": {"size": 16, "flip": 0, "views": [{}, {"size": 8}]}},
        {"loaders": {"size": 24}, "name": "other", "source": {"keep": ["score"]}},
    ]
    folders = [export(tmp_path, table, store, **change) for change in changes]
    assert [shapes(folder) for folder in folders] == [32, [16, 8], 24]
    assert len({tuple(file.stat().st_ino for file in pictures(folder)) for folder in folders}) == 1
    shutil.rmtree(tmp_path / "results/cache/choose_export")
    assert export(tmp_path, table, store, **changes[1]) == folders[1]
    shutil.rmtree(folders[0])
    assert len(list(feedbench.open_dataset(folders[2], fields=["score"], checksums=True))) == COUNT


@pytest.mark.parametrize("store", ["hdf5_packed", "folder", "ffcv"])
def test_the_same_command_mends_a_truncated_shard(table, tmp_path, store):
    folder = export(tmp_path, table, store)
    os.truncate(pictures(folder)[-1], 100)
    assert export(tmp_path, table, store) == folder
    assert len(list(feedbench.open_dataset(folder, checksums=True))) == COUNT


def test_the_printed_line_follows_a_move_and_has_the_transform(table, tmp_path):
    name = export(tmp_path / "old", table, loaders={"transform": "torch:bitwise_not"}).name
    with chdir((tmp_path / "old").rename(tmp_path / "new")):
        (finished,) = tmp_path.glob("new/results/cache/finish_export/*/out")
        path = str(tmp_path / "new/results/exports" / name)
        assert opening_line(finished) == f"  loader = feedbench.open_loader({path!r}, transform='torch:bitwise_not')"


def test_clean_shows_a_half_written_export(table, tmp_path):
    folder = export(tmp_path, table)
    with chdir(tmp_path):
        assert not unfinished_exports()
        (folder / "feedbench.json").unlink()
        (shown,) = unfinished_exports()
        assert shown.folder.resolve() == folder
        assert shown.bytes > sum(file.stat().st_size for file in pictures(folder))
