"""A folder, or a list of files, that is read where it lies."""

import io
import os
import shutil
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
import torch
from conversions import convert, readable_rows
from pictures import make_class_folders
from PIL import Image

from feedbench import open_dataset, open_files, open_loader
from feedbench.errors import UserError
from feedbench.files import files_under
from feedbench.loading.engines.choice import make_engine
from feedbench.loading.engines.settings import Settings
from feedbench.loading.pictures.reading import Reading
from feedbench.loading.pixels.kernel.binding import missing_kernel
from feedbench.loading.samples.files import Files


@pytest.fixture
def loaded(tmp_path):
    """One epoch, as the picture and the label of each path."""

    def load(path, **more):
        asked = {"pipeline": "resize", "size": 24, "workers": 1, "fields": ["path"], "cache_dir": tmp_path / "cache"}
        return {
            name: (image, label)
            for images, labels, fields in open_loader(path, **asked | more)
            for image, label, name in zip(images, labels.tolist(), fields["path"], strict=True)
        }

    return load


def assert_alike(ours, theirs, levels=0):
    assert ours.keys() == theirs.keys()
    for name, (image, label) in theirs.items():
        assert ours[name][1] == label
        assert (ours[name][0].float() - image.float()).abs().mean() <= levels, name


def add_unusual_pictures(folder):
    picture, turned = Image.open(folder / "ant/0_000.jpg"), Image.Exif()
    turned[0x0112] = 6
    picture.save(folder / "ant/turned.jpg", exif=turned)
    picture.save(folder / "ant/turned.png", exif=turned)
    picture.save(folder / "bee/progressive.jpg", progressive=True)
    picture.convert("L").save(folder / "bee/grey.jpg")
    picture.convert("CMYK").save(folder / "bee/cmyk.jpg")
    picture.save(folder / "cat/png in name only.jpg", "PNG")
    picture.save(folder / "cat/é.tif")
    Image.new("RGBA", (30, 20), (255, 0, 0, 0)).save(folder / "cat/clear.png")
    (folder / "__MACOSX").mkdir()
    return folder


@pytest.mark.parametrize(("engine", "kernel"), [("threads", "on"), ("torch", "on"), ("threads", "off")])
def test_each_epoch_has_the_pictures_and_labels_of_the_export(images, loaded, tmp_path, monkeypatch, engine, kernel):
    export = loaded(convert(add_unusual_pictures(images), "hdf5_packed", "raw", tmp_path / "export"))
    before = [(file, file.stat().st_ctime_ns) for file in (images, *images.rglob("*"))]
    monkeypatch.setenv("FEEDBENCH_KERNEL", kernel)
    with pytest.warns(UserWarning, match="do not apply to torchvision's stock ImageFolder"):
        first, later = (loaded(images, engine=engine) for _ in range(2))
    assert_alike(first, export, levels=1.5)
    assert_alike(later, first)
    assert [(file, file.stat().st_ctime_ns) for file in (images, *images.rglob("*"))] == before


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_awkward_files_load_or_are_refused_as_the_audit_decides(real_data, loaded, tmp_path):
    images = real_data / "awkward/images"
    kept, dataset = readable_rows(images)[1], open_dataset(images)
    expected = open_dataset(convert(images, "hdf5_packed", "raw", tmp_path / "export"))
    assert [dataset.samples[index] for index in kept["index"]] == expected.samples
    for place, index in enumerate(kept["index"]):
        assert np.array_equal(dataset[index][0], expected[place][0])
    for index, (path, _) in enumerate(dataset.samples):
        folder = tmp_path / str(index)
        folder.mkdir()
        (folder / os.path.basename(path)).symlink_to(images / path)  # noqa: PTH119
        if index in set(kept["index"]):
            assert len(loaded(folder)) == 1
        else:
            with pytest.raises(UserError, match="cannot be loaded"):
                loaded(folder)


def test_splits_have_the_audits_indices_and_only_train_is_augmented(tmp_path, loaded):
    for split in ("val", "train"):
        make_class_folders(tmp_path / "data" / split, per_class=2)
    shutil.rmtree(tmp_path / "data/val/ant")
    rows = readable_rows(tmp_path / "data")[1]
    with pytest.warns(UserWarning, match="would number the classes without the missing val/ant"):
        datasets = {split: open_dataset(tmp_path / "data", split=split) for split in ("train", "val")}
    for split, dataset in datasets.items():
        own = rows[rows["split"] == split]
        assert dataset.samples == list(zip(own["path"], own["class_id"], strict=True))
        assert dataset.indices.tolist() == own["index"].tolist()
    with pytest.warns(UserWarning, match='"bee" has the label 0 here, but 1 in'):
        alone, cropped = (loaded(tmp_path / "data/val", pipeline=pipeline) for pipeline in (None, "eval"))
    assert_alike(alone, cropped)


def test_a_flat_folder_is_one_class_and_source_takes_the_workflows_keys(images):
    assert (open_dataset(images / "ant").classes, set(open_dataset(images / "ant").targets)) == (["ant"], {0})
    assert open_dataset(images, source={"exclude": "bee/*"}).classes == ["ant", "cat"]
    with pytest.raises(UserError, match='did you mean "class_depth"'):
        open_dataset(images, source={"depth": 2})


@pytest.mark.parametrize("damage", [lambda data: b"", lambda data: data[:-300] + data[-2:], lambda data: b"<html>"])
def test_a_broken_picture_is_named_with_the_way_to_leave_it_out(images, loaded, damage):
    loaded(images)
    list(open_dataset(images))
    (file := images / "bee/1_003.jpg").write_bytes(damage(file.read_bytes()))
    for read in (lambda: loaded(images, pipeline="train", scale=(0.01, 0.02)), lambda: list(open_dataset(images))):
        with pytest.raises(UserError, match=rf'^{file} cannot be loaded: .* exclude=\["bee/1_003.jpg"\]'):
            read()
    assert len(loaded(images, exclude=["bee/1_003.jpg"])) == 23


def test_a_list_of_files_loads_as_its_folder_does_with_the_loaders_cache(images, loaded, tmp_path):
    paths = files_under(images)
    listed = loaded(open_files(paths, [file.parent.name for file in paths]))
    assert list((tmp_path / "cache").rglob("slots"))
    assert_alike({os.path.relpath(path, images): sample for path, sample in listed.items()}, loaded(images))


@pytest.mark.parametrize(("suffix", "in_processes"), [(".webp", True), (".png", False)])
def test_files_that_the_kernel_cannot_decode_get_worker_processes(images, suffix, in_processes):
    assert "torch engine" not in open_loader(images).explain()
    for file in files_under(images):
        Image.open(file).save(file.with_suffix(suffix))
        file.unlink()
    assert ("torch engine" in open_loader(images).explain()) == (in_processes or bool(missing_kernel()))


@pytest.mark.parametrize("name", ["all.zip", "shards/0.tar", "ant/metadata.csv"])
def test_what_cannot_be_read_in_place_gets_the_export_command(images, name):
    (file := images / name).parent.mkdir(exist_ok=True)
    file.write_text("file_name,label")
    path = file if name == "all.zip" else file.parent
    with pytest.raises(UserError, match=f"feedbench run export --config images={path}$"):
        open_loader(path)


def test_an_unfinished_export_is_not_read_as_pictures(images, tmp_path):
    export = convert(images, "folder", "original", tmp_path / "exports/one")
    with pytest.raises(UserError, match=f"a folder above one; open {export}"):
        open_loader(export.parent)
    (export / "feedbench.json").rename(export / "loader.json")
    with pytest.raises(UserError, match="the export has not finished"):
        open_loader(export)


@pytest.mark.parametrize(
    ("labels", "targets", "classes"),
    [
        (None, [0, 0, 0], ["files"]),
        (pd.Series(["dog", None, "cat"]), [1, -1, 0], ["cat", "dog"]),
        (torch.tensor([2, 0, 2]), [2, 0, 2], ["0", "1", "2"]),
        (np.array([1.0, np.nan, 0.0]), [1, -1, 0], ["0", "1"]),
    ],
)
def test_open_files_numbers_labels_as_the_audit_does(images, monkeypatch, labels, targets, classes):
    monkeypatch.chdir(images)
    dataset = open_files(pd.Series(["cat/2_000.jpg", images / "ant/0_000.jpg", "bee/1_000.jpg"], [7, 5, 3]), labels)
    monkeypatch.chdir(images.parent)
    assert (dataset.targets, dataset.classes) == (targets, classes)
    assert np.array_equal(dataset[2][0], Image.open(images / "bee/1_000.jpg"))


def test_open_files_refuses_what_is_no_list_of_paths_and_labels(images):
    file = images / "ant/0_000.jpg"
    mistakes = {"2 paths, but 1": ([file] * 2, [0]), "row 1 of paths": ([file, None], None), "not 0.5": ([file], [0.5])}
    for cause, arguments in (mistakes | {"is not found": (["a.jpg"], None), "open_dataset": (images, None)}).items():
        with pytest.raises(UserError, match=cause):
            open_files(*arguments)


def test_uncorrected_files_give_what_pillow_does(images):
    paths = files_under(add_unusual_pictures(images))
    files = Files(images, list(map(str, paths)), np.zeros(len(paths)), ["all"], reading=Reading(corrected=False))
    everything = np.arange(len(paths))
    rows = files.pictures(everything, mapped=True).rows
    for position, content in enumerate(files.read(everything, mapped=True)):
        expected = Image.open(io.BytesIO(content)).convert("RGB")
        assert rows[position, 1:].tolist() == [*expected.size, 1]
        assert np.array_equal(files.decode(position, content), expected)


@pytest.mark.parametrize("corrected", [True, False])
def test_a_jpeg_file_that_only_pillow_takes_loads_only_uncorrected(images, corrected):
    paths = files_under(images)
    for file in paths[3:5]:  # Pillow fills in grey.
        file.write_bytes(file.read_bytes()[:-300] + b"\xff\xd9")
    files = Files(images, list(map(str, paths)), np.zeros(24), ["all"], reading=Reading(corrected=corrected))
    engine = make_engine(
        "threads", files, Settings.from_options(24, 1, {"pipeline": "resize", "size": (72, 96), "shuffle": False})
    )
    if corrected:
        with pytest.raises(UserError, match=r"0_003.jpg cannot be loaded: this JPEG file's data ends early"):
            list(engine.epoch(0))
        return
    ((delivered, *_),) = engine.epoch(0)
    for image, file in zip(delivered, paths, strict=True):
        expected = np.asarray(Image.open(file).resize((96, 72), Image.Resampling.BILINEAR), float)
        assert np.abs(image.permute(1, 2, 0).numpy() - expected).mean() < 2


def test_a_folder_needs_only_torch_numpy_and_pillow(images, tmp_path):
    Image.open(images / "ant/0_000.jpg").save(images / "ant/other.png")
    absent = ["cv2", "simplejpeg", "pandas", "pyarrow", "pydantic", "psutil", "scipy", "yaml", "torchvision", "h5py"]
    script = (
        f"import sys; sys.modules.update(dict.fromkeys({absent})); import feedbench;"
        "print(sum(len(labels) for _, labels in feedbench.open_loader(sys.argv[1], cache_dir=sys.argv[2])),"
        " len(list(feedbench.open_dataset(sys.argv[1]))))"
    )
    done = subprocess.run([sys.executable, "-c", script, images, tmp_path / "cache"], capture_output=True, text=True)
    assert done.stdout == "25 25\n", done.stderr
