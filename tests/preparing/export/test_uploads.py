"""An export to a URL. A file:// URL takes the same way as a bucket does."""

import shutil
from contextlib import chdir
from unittest.mock import patch

import pytest
from exports import COUNT, export, index_in, label_of, make_marked

import feedbench
from feedbench.buckets import BucketError, Url
from feedbench.errors import UserError
from feedbench.files import files_under
from feedbench.workflow.cleaning import unfinished_exports


@pytest.fixture(scope="module")
def table(tmp_path_factory):
    return make_marked(tmp_path_factory.mktemp("uploads") / "images")


@pytest.fixture
def store(tmp_path):
    return tmp_path / "store"


@pytest.fixture
def upload(table, store, tmp_path):
    return lambda *form, **config: export(tmp_path / "work", table, *form, to=f"file://{store}", **config)


@pytest.fixture
def uploads(monkeypatch):
    """The names of the files that are uploaded."""
    names, real = [], Url.upload
    monkeypatch.setattr(Url, "upload", lambda url, file: names.append(url.name) or real(url, file))
    return names


def check_samples(path, cache, size=32, **more):
    seen = []
    for images, labels, fields in feedbench.open_loader(path, cache_dir=cache, fields=["index"], **more):
        assert images.shape[-1] == size
        assert index_in(images) == fields["index"].tolist()
        assert labels.tolist() == list(map(label_of, index_in(images)))
        seen += index_in(images)
    assert sorted(seen) == list(range(COUNT))


def shards(store):
    return sorted(store.rglob("*.h5"))


@pytest.mark.parametrize("kind", ["hdf5_packed", "folder", "lmdb", "webdataset", "parquet", "ffcv"])
def test_an_uploaded_export_opens_by_its_url_and_by_its_link(upload, uploads, store, tmp_path, kind):
    local = upload(kind, loaders={"size": 32})
    assert uploads[-1] == "feedbench.json"
    assert {file.suffix for file in files_under(local)} == {".json"}
    (uploaded,) = store.iterdir()
    check_samples(f"file://{uploaded}", tmp_path / "cache")
    check_samples(local, tmp_path / "cache")
    check_samples(uploaded, None)


def test_the_disk_holds_only_the_shard_in_progress(upload, tmp_path, monkeypatch):
    held, real = [], Url.upload
    monkeypatch.setattr(Url, "upload", lambda *given: held.append(len(shards(tmp_path / "work"))) or real(*given))
    upload()
    assert (max(held), held[-1]) == (1, 0)


def test_an_interrupted_upload_resumes(upload, uploads, store, tmp_path):
    counted = Url.upload

    def failing(url, file):
        if url.name == "train-00003.h5":
            raise BucketError("gone")
        counted(url, file)

    with patch.object(Url, "upload", failing), pytest.raises(BucketError):
        upload(loaders={"size": 32})
    (uploaded,) = store.iterdir()
    with pytest.raises(UserError, match=f"file://{uploaded}: .*the export has not finished"):
        feedbench.open_loader(f"file://{uploaded}", cache_dir=tmp_path / "cache")
    with chdir(tmp_path / "work"):
        assert [each.url for each in unfinished_exports()] == [f"file://{uploaded}"]
    shutil.rmtree(tmp_path / "work")  # The receipts are in the bucket, so another machine can go on.
    check_samples(upload(loaders={"size": 32}), tmp_path / "cache")
    assert [name for name in uploads if name.endswith(".h5")] == [f"train-{at:05d}.h5" for at in range(5)]
    with chdir(tmp_path / "work"):
        assert not unfinished_exports()


def test_the_same_command_mends_a_changed_object_and_a_deleted_export(upload, uploads, store, tmp_path):
    local = upload(loaders={"size": 32})
    uploads.clear()
    assert (upload(loaders={"size": 32}), uploads) == (local, [])
    shards(store)[2].write_bytes(bytes(shards(store)[2].stat().st_size))
    check_samples(upload(loaders={"size": 32}), tmp_path / "cache")
    assert [name for name in uploads if name.endswith(".h5")] == ["train-00002.h5"]
    shutil.rmtree(store)
    check_samples(upload(loaders={"size": 32}), tmp_path / "other cache")


def test_other_settings_upload_no_picture_and_leave_the_first_export_as_it_is(upload, store, tmp_path):
    first = upload(loaders={"size": 32}, name="b")
    (holder,) = store.iterdir()
    before = {file: file.stat().st_mtime_ns for file in files_under(holder)}
    other = {"loaders": {"size": 16}, "name": "a", "source": {"keep": ["score"]}}
    second = upload(**other)
    assert before == {file: file.stat().st_mtime_ns for file in files_under(holder)}
    assert len(shards(store)) == 5
    check_samples(first, tmp_path / "cache")
    check_samples(second, tmp_path / "cache", size=16)
    assert feedbench.open_dataset(second, fields=["index", "score"], cache_dir=tmp_path / "cache")[0][2]["score"] >= 0

    shutil.rmtree(holder)
    shutil.rmtree(tmp_path / "work")
    check_samples(upload(**other), tmp_path / "other cache", size=16)


def test_an_export_inside_the_images_is_refused(images, tmp_path):
    with pytest.raises(UserError, match="lies inside the images"):
        export(tmp_path, f"file://{images}", to=f"file://{images}/exports")
