"""Wrote stored.tar.xz. README.md says how it was run, and why it is not run again."""

import json
import os
import re
import shutil
import subprocess
import sys
import tarfile
import tempfile
from pathlib import Path

import numpy as np
import yaml
from PIL import Image
from samples import CLASSES, ENCODINGS, READERS, SIDE, order, record_steps

MEASURED = {
    "stores": ["hdf5_packed"],
    "encodings": ["raw-32"],
    "engines": ["threads"],
    "size": SIDE,
    "workers": [1],
    "batch_sizes": [4],
    "page_cache": ["warm"],
    "repeats": 2,
    "rounds": 2,
    "seconds": 0.01,
}


def feedbench(work, *arguments):
    subprocess.run([sys.executable, "-m", "feedbench", *arguments], cwd=work, check=True)


def write_pictures(folder):
    """13 to train on, which two ranks cannot share evenly, and 3 in a split that lacks the first class."""
    places = [("train", CLASSES[number % 3]) for number in range(13)] + [("val", CLASSES[n]) for n in (1, 2, 2)]
    for number, (split, label) in enumerate(places):
        (folder / split / label).mkdir(parents=True, exist_ok=True)
        coarse = Image.fromarray(np.random.default_rng(number).integers(0, 256, (2, 2, 3), np.uint8))
        coarse.resize((SIDE, SIDE), Image.Resampling.BILINEAR).save(folder / split / label / f"{number:02d}.png")


def write_exports(work, kept):
    for store, encoding in ENCODINGS.items():
        # This one is exported as recommended, so that its loader.json holds measured settings.
        measured = store in MEASURED["stores"]
        form = {} if measured else {"store": store, "encoding": encoding}
        config = {"images": str(kept / "pets"), "name": "pets", "machine": "test bench", "effort": "quick"}
        config |= {"loaders": MEASURED, "export": {"shard_samples": 7, **form}}
        (work / "settings.yaml").write_text(yaml.safe_dump(config))
        feedbench(work, "run", "export", *["advice", "loaders"] * measured, "--configfile", "settings.yaml")
        shutil.copytree(work / "results/pets/export", kept / "exports" / store)
        if measured:
            (kept / "view/tables").mkdir(parents=True)
            for name in ("tables/ranking.csv", "tables/loaders.csv", "recommendation.json"):
                shutil.copyfile(work / "results/pets" / name, kept / "view" / name)


def write_config(work, path):
    """The file that `feedbench init` writes, with every key switched on."""
    feedbench(work, "init")
    keys = (work / "config/config.yaml").read_text().partition("version: 1\n")[2]
    path.write_text("version: 1\n" + re.sub(r"(?m)^# ", "", keys))


def write_timings(path):
    """Two ranks that meet through a file, as under srun, and talk over loopback."""
    command = [sys.executable, "-m", "feedbench.network.measure", str(path), "--backend", "gloo"]
    command += ["--max-bytes", "1MiB", "--repeats", "3", "--seconds", "0.01"]
    shared = os.environ | {"WORLD_SIZE": "2", "SLURM_JOB_ID": "1", "MASTER_ADDR": "", "GLOO_SOCKET_IFNAME": "lo"}
    ranks = [subprocess.Popen(command, env=shared | {"RANK": rank, "LOCAL_RANK": rank}) for rank in "01"]
    assert [rank.wait() for rank in ranks] == [0, 0]


def anonymous(member):
    return member.replace(uid=0, gid=0, uname="", gname="", mtime=1_700_000_000, deep=False)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        work, kept = Path(temporary), Path(temporary, "kept")
        write_pictures(kept / "pets")
        write_exports(work, kept)
        write_config(work, kept / "config.yaml")
        write_timings(kept / "collectives.csv")
        record_steps(kept / "steps.jsonl")
        orders = {f"{store}/{engine}": order(kept, store, engine) for store, engine in READERS}
        (kept / "orders.json").write_text(json.dumps(orders))
        assert not [file for file in kept.rglob("*") if file.is_file() and temporary.encode() in file.read_bytes()]
        with tarfile.open(Path(__file__).with_name("stored.tar.xz"), "w:xz") as archive:
            for each in sorted(kept.iterdir()):
                archive.add(each, each.name, filter=anonymous)
