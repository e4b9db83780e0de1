"""A small export of many shards, for the tests that read one through a cache."""

from contextlib import suppress

import numpy as np
from conversions import encode, pack
from PIL import Image

COUNT = 251


def noise_images(folder):
    chance = np.random.default_rng(0)
    for number in range(0 if folder.exists() else COUNT):
        file = folder / f"class{number * 3 // COUNT}" / f"{number:03d}.jpg"
        file.parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(chance.integers(0, 256, (128, 128, 3), np.uint8)).save(file, quality=95)
    return folder


def noise_export(parent, store):
    if not (folder := parent / store).exists():
        pack(folder, store, encode(noise_images(parent / "images"), "original", folder))
        for part in (*folder.glob("part.*"), *folder.glob("references*")):
            part.unlink()
    return folder


def bytes_under(folder):
    """Of the files that are still there once they were all listed, so that none counts beside its successor."""
    sizes = {}
    for file in list(folder.rglob("*")):
        with suppress(FileNotFoundError):
            sizes[file] = file.stat().st_size if file.is_file() else 0
    return sum(size for file, size in sizes.items() if file.exists())


def delivered(batches):
    return [index for _, _, fields in batches for index in fields["index"][~fields["padding"]].tolist()]
