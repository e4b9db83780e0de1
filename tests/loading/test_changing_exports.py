"""An export that is overwritten while it is read gives its own samples or an error, and a flipped bit is noticed."""

import json
import os
import shutil
import subprocess
import sys
from itertools import islice

import numpy as np
import pytest
from conversions import convert, engines_of
from exports import COUNT, index_in
from PIL import Image

import feedbench
from feedbench.errors import UserError
from feedbench.loading.extras import EXTRAS
from feedbench.loading.stores import STORES

# It runs apart, since what it guards against would end the process.
OVERWRITING = """
import gc, json, os, shutil, subprocess, sys, torch, feedbench
from pathlib import Path
from feedbench.errors import UserError
from feedbench.loading.engines import threads

threads.batches_ahead = lambda *_: 1  # Or it would have read so few samples before they change.
gc.freeze()

def cut(copy, own, other):
    for file in copy.rglob("*"):
        if file.is_file():
            os.truncate(file, 0)

def replace(copy, own, other):
    subprocess.run(["cp", "-r", f"{other}/.", copy], check=True)

def restore(copy, own, other):
    subprocess.run(["cp", "-r", f"{own}/.", copy], check=True)

def batches(copy, engine):
    if engine == "dataset":
        pictures = feedbench.open_dataset(copy)
        return (torch.tensor([pictures[at][0].getpixel((0, 0))[0]]) for at in range(len(pictures)))
    loader = feedbench.open_loader(copy, engine=engine, batch_size=8, size=8, workers=0, seed=0)
    return (images[:, 0, 0, 0] for images, _ in loader)

root, outcomes = Path(sys.argv[1]), {}
for store, engine in json.loads(sys.argv[2]):
    for change in (cut, replace, restore):
        own, other, copy = root / f"{store}-40", root / f"{store}-200", root / f"{store}-{engine}-{change.__name__}"
        reds, error = [], ""
        try:
            for red in batches(shutil.copytree(own, copy), engine):
                if not reds:
                    change(copy, own, other)
                reds += red.tolist()
        except UserError as caught:
            error = str(caught)
        outcomes[copy.name] = [sorted(set(reds)), len(reds), error]
print(json.dumps(outcomes))
"""
MANY = 40


def overwritten(root, kinds):
    """Each store has two exports of the same shape, one of dark red pictures and one of bright ones."""
    for red in (40, 200):
        (images := root / f"images-{red}/class").mkdir(parents=True)
        Image.new("RGB", (40, 40), (red, 0, 0)).save(images / "0.bmp")
        for number in range(1, MANY):
            os.link(images / "0.bmp", images / f"{number}.bmp")
        for store in dict(kinds):
            convert(images.parent, store, "raw", root / f"{store}-{red}", shard_samples=MANY // 2)
    done = subprocess.run([sys.executable, "-c", OVERWRITING, root, json.dumps(kinds)], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr[-2000:]
    for case, (reds, count, error) in json.loads(done.stdout).items():
        assert reds == [40], case
        assert (count, error) == (MANY, "") if case.endswith("restore") else "is damaged" in error, (case, error)


def test_an_export_that_is_overwritten_in_mid_epoch_gives_no_other_sample(tmp_path):
    stores = [store for store in STORES if store not in EXTRAS]
    overwritten(
        tmp_path, [(store, way) for store in stores for way in (*engines_of(store), "dataset") if way != "ffcv"]
    )


@pytest.mark.parametrize("engine", ["threads", "torch"])
def test_new_links_to_the_shards_in_mid_epoch_cost_no_sample(marked, tmp_path, engine):
    folder = shutil.copytree(marked(), tmp_path / "copy")
    batches = iter(feedbench.open_loader(folder, engine=engine, size=8, batch_size=4, workers=1))
    first = list(islice(batches, 2))
    shutil.copytree(folder, tmp_path / "twin", copy_function=os.link)
    assert sorted(index for images, _ in (*first, *batches) for index in index_in(images)) == list(range(COUNT))


@pytest.mark.parametrize("name", ["feedbench.json", "loader.json", "fields.json"])
def test_a_flipped_bit_in_a_json_file_is_refused_or_changes_nothing(marked, tmp_path, name):
    folder = shutil.copytree(marked(), tmp_path / "copy")
    content, refused = (folder / name).read_bytes(), 0
    values = json.loads(content)
    for place in np.random.default_rng(0).permutation(len(content))[:60].tolist():
        (folder / name).write_bytes(flipped := content[:place] + bytes([content[place] ^ 1]) + content[place + 1 :])
        try:
            feedbench.open_loader(folder, size=8, checksums=True)
        except UserError as error:
            refused += name in str(error)
        else:
            assert list(json.loads(flipped).values()) == list(values.values())
    assert refused > 50
