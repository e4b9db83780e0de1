"""What is asked of the stored data, both when it was written and in the tests."""

import numpy as np
from PIL import Image

import feedbench

SIDE = 32
CLASSES = ["ant", "bee", "cat"]
ENCODINGS = {
    "folder": "original",
    "hdf5": "raw",
    "hdf5_packed": "raw-32",
    "pytables": "jpeg-32-95",
    "lmdb": "raw-24",
    "webdataset": "original",
    "parquet": "jpeg-32-95",
    "ffcv": "mixed-32-0.5-95",
}
_ENGINES = {"webdataset": ["torch"], "parquet": ["torch"], "ffcv": ["threads", "ffcv"]}
READERS = [(store, engine) for store in ENCODINGS for engine in _ENGINES.get(store, ["threads", "torch"])]


def sources(folder):
    """The files and the pixels of the synthetic pictures, in the manifest's order."""
    files = sorted((folder / "pets").glob("*/*/*.png"))
    return files, np.stack([np.asarray(Image.open(file)) for file in files])


def open_export(folder, store, engine, **more):
    settings = {"pipeline": "resize", "size": SIDE, "batch_size": 4, "workers": 1}
    return feedbench.open_loader(folder / "exports" / store, engine=engine, **settings, **more)


def delivered(loader, pixels):
    """For each sample of an epoch: the source picture that it is nearest to, its label, and its mean error."""
    samples = []
    for images, labels in loader:
        for image, label in zip(images.permute(0, 2, 3, 1).numpy(), labels.tolist(), strict=True):
            errors = np.abs(pixels.astype(int) - image).mean(axis=(1, 2, 3))
            samples.append((int(errors.argmin()), label, float(errors.min())))
    return samples


def order(folder, store, engine):
    """The pictures and labels of one seed and epoch, by `rank/world size`."""
    found, pixels = {}, sources(folder)[1]
    for rank, world_size in ((0, 1), (0, 2), (1, 2)):
        loader = open_export(folder, store, engine, seed=5, rank=rank, world_size=world_size)
        loader.set_epoch(3)
        found[f"{rank}/{world_size}"] = [[picture, label] for picture, label, _ in delivered(loader, pixels)]
        loader.close()
    return found


def record_steps(path):
    """A synthetic log: a step takes 10 ms and 2 ms a sample, and 100 MB and 10 MB a sample."""
    recorder = feedbench.Recorder(path, network="synthetic", method="baseline")
    for size in (8, 16, 32, 64, 128):
        recorder.record(batch_size=size, step_time=(10 + 2 * size) / 1000, peak_memory_bytes=(10 + size) * 10**7)
    recorder.record(batch_size=256, out_of_memory=True)
