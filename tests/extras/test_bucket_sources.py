import io
import json
import re
import tarfile
import zipfile
from contextlib import chdir

import pandas as pd
import pytest
from in_process import InProcess
from pictures import make_class_folders
from s3 import upload_folder

from feedbench.errors import UserError
from feedbench.preparing.sources.pictures import map_pictures

KINDS = {"folder": "photos", "table": "list.csv", "coco": "coco.json", "parquet": "parquet", "zip": "all.zip"}
KINDS |= {"tar": "all.tar", "packed": "all.tar.gz", "webdataset": "shards/{0..1}.tar", "pattern": "parquet/*.parquet"}


@pytest.fixture(scope="module")
def published(s3, tmp_path_factory):
    """The same 24 pictures in every form, on the disk and in a bucket."""
    root = tmp_path_factory.mktemp("published")
    files = sorted(make_class_folders(root / "photos").rglob("*.jpg"))
    files[0] = files[0].rename(files[0].with_name("a b+ü"))
    names, labels = [str(file.relative_to(root)) for file in files], [file.parent.name for file in files]
    records = {"selected": [number % 4 > 0 for number in range(24)], "estimateTime": 900, "worker_id": "w"}
    pd.DataFrame({"path": names, "label": labels, **records, "assignment_id": "a"}).to_csv(
        root / "list.csv", index=False
    )
    coco = {"images": [{"id": number, "file_name": name} for number, name in enumerate(names)], "annotations": []}
    (root / "coco.json").write_text(json.dumps(coco))
    (root / "parquet").mkdir()
    table = pd.DataFrame({"image": [file.read_bytes() for file in files], "label": labels})
    table.to_parquet(root / "parquet/0.parquet", row_group_size=5)
    with zipfile.ZipFile(root / "all.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        for file, name in zip(files, names, strict=True):
            archive.write(file, name)
    for name, mode in (("all.tar", "w"), ("all.tar.gz", "w:gz")):
        with tarfile.open(root / name, mode) as archive:
            archive.add(root / "photos", "photos")
    (root / "shards").mkdir()
    for shard in (0, 1):
        with tarfile.open(root / f"shards/{shard}.tar", "w") as archive:
            for number, file in enumerate(files[shard::2]):
                for suffix, content in (("jpg", file.read_bytes()), ("cls", b"%d" % (number % 3))):
                    member = tarfile.TarInfo(f"{number}.{suffix}")
                    member.size = len(content)
                    archive.addfile(member, io.BytesIO(content))
    return root, upload_folder(root, s3.new_bucket() / "data")


def pixels_of(run):
    rows, facts = run.sample()
    with chdir(run.folder):
        return list(map_pictures(facts.source, rows, lambda entry, picture: (entry.path, picture.pixels.tobytes())))


@pytest.mark.parametrize("kind", KINDS)
def test_a_bucket_reads_like_the_same_files_on_a_disk(published, proxy, tmp_path, kind):
    local = InProcess(tmp_path / "local", images=str(published[0] / KINDS[kind]))
    remote = InProcess(tmp_path / "remote", images=f"{published[1]}/{KINDS[kind]}", storage_options=proxy.options)
    assert len([each for each in proxy.requests if "list-type" in each.query and "max-keys" not in each.query]) <= 1
    assert len(proxy.gets()) < 12
    columns = ["index", "path", "label", "class_id", "split", "status", "checksum"]
    manifests = [pd.read_parquet(run.path("tables/manifest.parquet"))[columns] for run in (local, remote)]
    pd.testing.assert_frame_equal(*manifests)
    assert manifests[1]["status"].tolist() == ["kept"] * 24
    remote.sample()
    proxy.requests.clear()
    assert pixels_of(remote) == pixels_of(local)
    assert not proxy.requests


def test_the_benchmark_downloads_only_its_sample(published, proxy, tmp_path):
    run = InProcess(tmp_path, images=f"{published[1]}/photos", storage_options=proxy.options, loaders={"sample": 8})
    assert "in about 24 requests" in run.plan.estimates["audit_shard"]
    proxy.requests.clear()
    assert len(run.sample()[0]) == len(proxy.gets()) == 8


def test_a_table_may_name_objects_by_url(published, s3, tmp_path):
    files = sorted((published[0] / "photos").rglob("*.jpg"))
    urls = [f"{published[1]}/{file.relative_to(published[0])}" for file in files]
    pd.DataFrame({"path": urls, "label": "x"}).to_csv(tmp_path / "urls.csv", index=False)
    source = {"root": str(published[1])}
    run = InProcess(tmp_path / "run", images=str(tmp_path / "urls.csv"), source=source, storage_options=s3.options)
    assert pd.read_parquet(run.path("tables/manifest.parquet"))["status"].tolist() == ["kept"] * 23


@pytest.mark.parametrize("folder", ["photos", "parquet", "shards"])
def test_an_object_that_changes_after_the_listing_stops_the_audit(published, bucket, tmp_path, folder):
    run = InProcess(tmp_path, images=str(upload_folder(published[0] / folder, bucket)), storage_options=bucket.options)
    name = min(bucket.objects())
    (bucket / name).write((bucket / name).read()[::-1])
    with pytest.raises(UserError, match=re.escape(f"{name}: this object changed")):
        run.path("tables/manifest.parquet")


@pytest.mark.parametrize(
    ("url", "fault", "cause"),
    [
        ("s3://absent/photos", None, "no such bucket"),
        ("{}/phot", None, "holds nothing under this name"),
        ("{}/shards/*.zip", None, "holds nothing under this name"),
        ("{}/a.h5", None, "download the file"),
        ("{}/photos", 403, "access is denied"),
    ],
)
def test_a_source_that_cannot_be_read_is_refused(published, proxy, tmp_path, url, fault, cause):
    proxy.fault = lambda request: fault
    with pytest.raises(UserError, match=cause):
        InProcess(tmp_path, images=url.format(published[1]), storage_options=proxy.options)
