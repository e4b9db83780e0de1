"""Wrote fields_and_states.tar.xz. README.md says how it was run, and why it is not run again."""

import json
import shutil
import tarfile
import tempfile
import time
from itertools import islice
from pathlib import Path

import numpy as np
import pandas as pd
import yaml
from fields_and_states import HEIGHT, SEEDS, STORES, TRAIN, VAL, WIDTH, draws, kept_of, open_for_training
from PIL import Image
from samples import CLASSES
from write_stored import anonymous, feedbench, write_config

from feedbench import watch


def write_pictures(folder):
    folder.mkdir(parents=True)
    rows = []
    for index in (*TRAIN, *VAL):
        coarse = Image.fromarray(np.random.default_rng(index).integers(0, 256, (2, 2, 3), np.uint8))
        coarse.resize((WIDTH, HEIGHT), Image.Resampling.BILINEAR).save(folder / f"{index:02d}.jpg", quality=95)
        split = "train" if index in TRAIN else "val"
        rows.append({"path": f"{index:02d}.jpg", "label": CLASSES[index % 3], "split": split, **kept_of(index)})
    pd.DataFrame(rows).to_parquet(folder / "table.parquet")


def write_exports(work, kept):
    for encoding, store in STORES.items():
        config = {"images": str(kept / "pets/table.parquet"), "name": "pets", "source": {"keep": list(kept_of(0))}}
        config["loaders"] = {"size": 24, "scale": [0.3, 1], "flip": 0.25, "crop_pct": 0.9}
        config["export"] = {"store": store, "encoding": encoding, "shard_samples": 7}
        (work / "settings.yaml").write_text(yaml.safe_dump(config))
        feedbench(work, "run", "export", "--configfile", "settings.yaml")
        shutil.copytree(work / "results/pets/export", kept / "exports" / encoding)


def interrupted(kept, encoding, seed):
    """The state after two batches of epoch 3, and what that loader went on to deliver."""
    loader = open_for_training(kept, encoding, **seed)
    loader.set_epoch(3)
    batches = iter(loader)
    found = {"before": draws(islice(batches, 2)), "state": loader.state_dict(), "after": draws(batches)}
    loader.set_epoch(4)
    found["next_epoch"] = draws(loader)
    loader.close()
    return found


def write_watch_log(path):
    def slowly():
        for _ in range(30):
            time.sleep(0.006)
            yield np.zeros((8, 1)), np.zeros(8)

    for _ in watch(slowly(), path):
        time.sleep(0.002)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        work, kept = Path(temporary), Path(temporary, "kept")
        write_pictures(kept / "pets")
        write_exports(work, kept)
        write_config(work, kept / "config.yaml")
        write_watch_log(kept / "watched.json")
        states = {f"{each}/{name}": interrupted(kept, each, seed) for each in STORES for name, seed in SEEDS.items()}
        (kept / "states.json").write_text(json.dumps(states))
        assert not [file for file in kept.rglob("*") if file.is_file() and temporary.encode() in file.read_bytes()]
        with tarfile.open(Path(__file__).with_name("fields_and_states.tar.xz"), "w:xz") as archive:
            for each in sorted(kept.iterdir()):
                archive.add(each, each.name, filter=anonymous)
