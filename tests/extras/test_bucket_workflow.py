"""From a bucket of photos to a training job, through the workflow itself."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pandas as pd
from in_process import InProcess
from pictures import make_class_folders
from s3 import SECRET, upload_folder
from workflows import TINY_LOADERS

from feedbench import open_loader
from feedbench.files import files_under

FORM = {"store": "hdf5_packed", "encoding": "original", "shard_samples": 260}
TRAINING = """
import json, sys, torch, feedbench
torch.distributed.init_process_group("gloo", f"file://{sys.argv[2]}/group", rank=int(sys.argv[3]), world_size=2)
model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(3 * 32 * 32, 3))
optimiser, seen = torch.optim.SGD(model.parameters(), 0.01), []
loader = feedbench.open_loader(sys.argv[1], batch_size=32, workers=1, fields=["path"], cache_dir="shards")
for images, labels, fields in loader:
    optimiser.zero_grad()
    torch.nn.functional.cross_entropy(model(images.flatten(1) / 255), labels).backward()
    optimiser.step()
    seen += zip(fields["path"], labels.tolist())
with open(f"rank-{torch.distributed.get_rank()}.json", "w") as file:
    json.dump(seen, file)
torch.distributed.destroy_process_group()
"""


def trained_on(url, folder):
    environment = os.environ | {"GLOO_SOCKET_IFNAME": "lo" if sys.platform == "linux" else "lo0"}
    commands = [[sys.executable, "-c", TRAINING, url, str(folder), rank] for rank in "01"]
    ranks = [subprocess.Popen(command, cwd=folder, env=environment) for command in commands]
    try:
        assert [rank.wait(300) for rank in ranks] == [0, 0]
    finally:
        for rank in ranks:
            rank.kill()
    return [tuple(pair) for rank in "01" for pair in json.loads((folder / f"rank-{rank}.json").read_text())]


def test_a_bucket_gives_a_training_job_what_a_local_folder_gives(workspace, bucket, proxy, tmp_path):
    photos = make_class_folders(tmp_path / "photos", per_class=340, width=48, height=40)
    source = {"images": str(upload_folder(photos, bucket / "photos")), "storage_options": proxy.options}
    config = source | {"effort": "quick", "loaders": TINY_LOADERS | {"sample": 32}, "advice": {"demand": 10**5}}
    workspace.run("audit", "advice", **config)
    assert len([each for each in proxy.requests if "list-type" in each.query and "max-keys" not in each.query]) == 2
    forecast = workspace.table("forecast.csv")
    assert set(forecast.loc[forecast["bucket_samples_per_s"].notna(), "store"]) == {"source"}

    printed = workspace.run("export", **config, export=FORM | {"dir": f"{bucket}/exports"})
    assert "a whole export reads" in printed
    assert "the export uploads about" in printed
    (url,) = (bucket / "exports").glob("*")
    assert f"open_loader('{url}', storage_options={proxy.options})" in printed
    proxy.requests.clear()
    seen = trained_on(str(workspace.path("export")), workspace.folder)
    assert sorted(Path(each.path).name for each in proxy.gets(".h5")) == [f"train-{at:05d}.h5" for at in range(4)]
    local = open_loader(
        InProcess(tmp_path / "local", images=str(photos), export=FORM).export(), size=32, fields=["path"]
    )
    expected = [pair for _, labels, fields in local for pair in zip(fields["path"], labels.tolist(), strict=True)]
    assert len(seen) == 1020
    assert sorted(seen) == sorted(expected)
    assert not [file for file in files_under(workspace.folder) if SECRET.encode() in file.read_bytes()]

    changed, other = (bucket / "photos" / path for path, _ in sorted(seen)[:2])
    changed.write(other.read())
    again = InProcess(workspace.folder, **source)
    proxy.requests.clear()
    manifest = pd.read_parquet(again.path("tables/manifest.parquet"))
    assert manifest["checksum"][0] == manifest["checksum"][1]
    assert again.ran.count("audit_shard") == 1 < len(again.dataset.summary.shards)
    assert len(proxy.gets()) in [shard.count for shard in again.dataset.summary.shards]
