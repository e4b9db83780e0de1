"""Trains through the stock loader and through ours, with one transform: python benchmarks/fashion_mnist.py FOLDER

FOLDER has Fashion-MNIST's four .gz files, as Debian's dataset-fashion-mnist puts them in
/usr/share/datasets/fashion-mnist. The first pictures become a folder of PNG files, on which a small network trains.
"""

import argparse
import gzip
import sys
import tempfile
import time
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np
import torch
from goals import MISSED, report
from PIL import Image
from scipy.stats import ttest_ind
from torch import nn
from torch.utils.data import DataLoader
from torchvision import transforms
from torchvision.datasets import ImageFolder

from feedbench import open_loader
from feedbench.measuring.hardware import usable_cores

BATCH, MEAN, STD = 64, 0.286, 0.353
TRANSFORM = transforms.Compose(
    [
        transforms.Grayscale(),
        transforms.RandomCrop(28, padding=2),
        transforms.RandomHorizontalFlip(),
        transforms.TrivialAugmentWide(interpolation=transforms.InterpolationMode.BILINEAR),
        transforms.ToTensor(),
        transforms.Normalize(MEAN, STD),
        transforms.RandomErasing(0.25),
    ]
)


def read_split(folder: Path, name: str) -> tuple[np.ndarray, np.ndarray]:
    def content(kind: str, header_bytes: int) -> np.ndarray:
        return np.frombuffer(gzip.decompress((folder / f"{name}-{kind}-ubyte.gz").read_bytes()), np.uint8)[
            header_bytes:
        ]

    return content("images-idx3", 16).reshape(-1, 28, 28), content("labels-idx1", 8)


def network() -> nn.Module:
    def layer(given: int, made: int) -> list[nn.Module]:
        return [nn.Conv2d(given, made, 3, 2, 1, bias=False), nn.BatchNorm2d(made), nn.ReLU()]

    return nn.Sequential(
        *layer(1, 16), *layer(16, 32), nn.Flatten(), nn.Linear(32 * 49, 64), nn.ReLU(), nn.Linear(64, 10)
    )


def trained(loader: Iterable[Any], steps: int, epochs: int, test: tuple[np.ndarray, np.ndarray]) -> list[float]:
    """The accuracy on the test split in %, the last epoch's loss, and the seconds of training."""
    model = network()
    optimiser = torch.optim.AdamW(model.parameters())
    schedule, started = torch.optim.lr_scheduler.OneCycleLR(optimiser, 0.01, steps * epochs), time.perf_counter()
    for _ in range(epochs):
        losses = []
        for images, labels in loader:
            losses.append((loss := nn.functional.cross_entropy(model(images), labels)).item())
            optimiser.zero_grad()
            loss.backward()  # type: ignore[no-untyped-call]
            optimiser.step()
            schedule.step()
    seconds = time.perf_counter() - started
    with torch.no_grad():
        guesses = model.eval()((torch.tensor(test[0])[:, None] / 255 - MEAN) / STD).argmax(dim=1).numpy()
    return [100 * float(np.mean(guesses == test[1])), float(np.mean(losses)), seconds]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--pictures", type=int, default=10_000)
    parser.add_argument("--epochs", type=int, default=3)
    parser.add_argument("--seeds", type=int, default=5)
    given = parser.parse_args()
    torch.set_num_threads(1)
    (pictures, labels), test = read_split(given.folder, "train"), read_split(given.folder, "t10k")
    runs: dict[str, list[list[float]]] = {"stock": [], "feedbench": []}
    with tempfile.TemporaryDirectory() as scratch:
        for number, (picture, label) in enumerate(zip(pictures[: given.pictures], labels, strict=False)):
            (folder := Path(scratch, str(label))).mkdir(exist_ok=True)
            Image.fromarray(picture).save(folder / f"{number}.png")
        for seed in range(given.seeds):
            dataset = ImageFolder(scratch, TRANSFORM)
            stock = DataLoader(dataset, BATCH, shuffle=True, num_workers=usable_cores(), persistent_workers=True)
            ours = open_loader(scratch, recipe=TRANSFORM, batch_size=BATCH, seed=seed)
            for name, loader in (("stock", stock), ("feedbench", ours)):
                torch.manual_seed(seed)
                runs[name].append(trained(loader, len(stock), given.epochs, test))
    theirs, own = (np.array(each) for each in runs.values())
    for name, found in zip(runs, (theirs, own), strict=True):
        (accuracy, loss, seconds), spread = found.mean(axis=0), found.std(axis=0, ddof=1)
        print(
            f"{name}: accuracy {accuracy:.2f} +- {spread[0]:.2f}%, loss {loss:.3f} +- {spread[1]:.3f}, {seconds:.1f} s"
        )
    for column, name in enumerate(("accuracies", "training losses")):
        report(f"p-value of the difference in {name}", ttest_ind(theirs[:, column], own[:, column]).pvalue, low=0.01)
    sys.exit(bool(MISSED))


if __name__ == "__main__":
    main()
