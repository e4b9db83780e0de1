"""An export in a real bucket, while transfers are killed and the server fails."""

import json
import os
import signal
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path

import pytest
from cached import COUNT, bytes_under, delivered, noise_export, noise_images
from exports import export
from s3 import SECRET, upload_folder
from s3_proxy import s3_proxy

from feedbench import open_loader
from feedbench.buckets import BucketError
from feedbench.files import files_under

ASKED = {"batch_size": 8, "workers": 1, "size": 16, "fields": ["index", "padding"], "seed": 0}
IMPATIENT = {"retry_s": 0, "config_kwargs": {"read_timeout": 0.3, "retries": {"total_max_attempts": 1}}}
TRAINING = """
import json, sys, feedbench
loader, seen = feedbench.open_loader(sys.argv[1], **json.loads(sys.argv[2])), []
for _, _, fields in loader:
    seen += fields["index"].tolist()
    print(json.dumps([loader.state_dict(), seen]), flush=True)
"""


@pytest.fixture(scope="module")
def local(tmp_path_factory):
    return noise_export(tmp_path_factory.mktemp("exports"), "hdf5_packed")


@pytest.fixture
def url(local, bucket):
    return str(upload_folder(local, bucket / "export"))


@contextmanager
def killed_afterwards(command, **options):
    with subprocess.Popen(command, start_new_session=True, **options) as process:
        try:
            yield process
        finally:
            os.killpg(process.pid, signal.SIGKILL)


def wait_for(condition, process):
    deadline = time.monotonic() + 300
    while not condition():
        assert process.poll() is None
        assert time.monotonic() < deadline
        time.sleep(0.05)


def holding_the_secret(folder):
    return [file for file in files_under(folder) if SECRET.encode() in file.read_bytes()]


def test_a_killed_export_resumes(workspace, bucket, proxy, tmp_path):
    form = {"store": "hdf5_packed", "encoding": "original", "shard_samples": 64, "dir": str(bucket)}
    config = {"images": noise_images(tmp_path / "images"), "export": form, "storage_options": proxy.options}

    def uploads():
        return sorted(Path(each.path).name for each in proxy.requests if each.method == "PUT" and ".h5" in each.path)

    proxy.fault = lambda request: "silence" if request.method == "PUT" and len(uploads()) > 2 else None
    with killed_afterwards(workspace.command("export", **config), cwd=workspace.folder) as process:
        wait_for(lambda: len(uploads()) > 2, process)
    receipts = [Path(name).stem for name in bucket.objects() if "/.uploaded/" in name]
    assert receipts
    assert not [name for name in bucket.objects() if name.endswith("feedbench.json")]

    proxy.fault = lambda request: None
    proxy.requests.clear()
    workspace.run("export", **config)
    assert uploads() == [f"train-{at:05d}.h5" for at in range(4) if f"train-{at:05d}" not in receipts]
    assert [each for each in proxy.requests if each.method == "PUT"][-1].path.endswith("/feedbench.json")
    loader = open_loader(workspace.path("export"), cache_dir=tmp_path / "cache", **ASKED)
    assert sorted(delivered(loader)) == list(range(COUNT))
    assert not holding_the_secret(tmp_path) + holding_the_secret(workspace.folder)
    assert not [name for name in bucket.objects() if SECRET.encode() in (bucket / name).read()]

    proxy.fault = lambda request: 403
    assert "access is denied" in workspace.refusal("export", **config)


@pytest.mark.parametrize("share", [None, 0.25])
def test_a_killed_loader_resumes(local, url, proxy, tmp_path, share):
    size = share and int(share * bytes_under(local))
    asked = ASKED | {"cache_dir": str(tmp_path / "cache"), "cache_size": size, "storage_options": proxy.options}
    proxy.fault = lambda request: "stall" if len(proxy.gets(".h5")) > 14 else None
    command, log = [sys.executable, "-c", TRAINING, url, json.dumps(asked)], tmp_path / "log"
    with log.open("w") as file, killed_afterwards(command, stdout=file) as process:
        wait_for(lambda: len(proxy.gets(".h5")) > 14 and log.read_text().count("\n") > 1, process)
    state, seen = json.loads(log.read_text().split("\n")[-2])
    assert 0 < len(seen) < COUNT

    proxy.fault = lambda request: None
    loader = open_loader(url, **asked)
    loader.load_state_dict(state)
    for batch in loader:
        seen += delivered([batch])
        assert bytes_under(tmp_path / "cache") <= (size or float("inf"))
    assert sorted(seen) == list(range(COUNT))
    assert not holding_the_secret(tmp_path)


@pytest.mark.parametrize("fault", [500, 503, "drop"])
def test_passing_faults_change_no_sample(local, url, proxy, tmp_path, fault):
    proxy.fault = lambda request: fault if "3.h5" in request.path and len(proxy.gets(request.path)) == 1 else None
    asked = ASKED | {"shuffle": False}
    remote = open_loader(url, cache_dir=tmp_path, storage_options=proxy.options, **asked)
    for (images, labels, _), (expected, their_labels, _) in zip(remote, open_loader(local, **asked), strict=True):
        assert (images.equal(expected), labels.equal(their_labels)) == (True, True)
    assert len(proxy.gets("00003.h5")) == 2


@pytest.mark.parametrize(("fault", "cause"), [(403, "access is denied"), ("silence", "failed or stayed away")])
def test_a_lasting_fault_in_mid_epoch_is_one_line_and_the_epoch_can_go_on(url, proxy, tmp_path, fault, cause):
    proxy.fault = lambda request: fault if "00009.h5" in request.path else None
    loader, seen = open_loader(url, cache_dir=tmp_path, storage_options=proxy.options | IMPATIENT, **ASKED), []
    with pytest.raises(BucketError, match=f"^{url}/train-00009.h5: .*{cause}.*$"):
        seen.extend(loader)
    proxy.fault = lambda request: None
    loader.load_state_dict(loader.state_dict())
    assert sorted(delivered([*seen, *loader])) == list(range(COUNT))


@pytest.mark.parametrize("store", ["hdf5_packed", "folder", "ffcv", "lance"])
def test_a_bucket_that_allows_only_get_object_is_read(s3, bucket, images, tmp_path, store):
    run = export(tmp_path / "work", images, store, to=str(bucket), storage_options=s3.options)
    rule = {"Effect": "Allow", "Principal": "*", "Action": "s3:GetObject", "Resource": f"arn:aws:s3:::{bucket.name}/*"}
    policy = json.dumps({"Version": "2012-10-17", "Statement": [rule]})
    bucket.file_system.call_s3("put_bucket_policy", Bucket=bucket.name, Policy=policy)
    present = {f"/{bucket.name}/{name}" for name in bucket.objects()}
    with s3_proxy(s3.port) as proxy:
        proxy.fault = lambda request: None if request.query or request.path in present else 403  # As AWS does.
        loader = open_loader(run, cache_dir=tmp_path, storage_options=proxy.options | {"anon": True}, **ASKED)
        assert sorted(delivered(loader)) == list(range(24))


def test_a_missing_bucket_is_named(s3, tmp_path):
    with pytest.raises(BucketError, match=r"^s3://absent/export.*no such bucket;"):
        open_loader("s3://absent/export", cache_dir=tmp_path, storage_options=s3.options)
