"""What the ways into a training script cost: python benchmarks/one_line.py IMAGES FOLDER [--rounds N]

IMAGES has JPEG photographs in class folders, and FOLDER keeps copies of them. All run TrivialAugmentWide in place and
deliver normalised floats. What is compared takes turns, a whole epoch at a time.
"""

import argparse
import sys
from functools import partial
from pathlib import Path
from typing import Any

from goals import MISSED, report
from in_place import BATCH_SIZE, CORES, copied, in_rounds, rate
from torch.utils.data import DataLoader, Dataset
from torchvision import datasets, transforms

import feedbench

SAMPLES = 2000
RECIPE = transforms.Compose(
    [
        transforms.RandomResizedCrop(224),
        transforms.RandomHorizontalFlip(),
        transforms.TrivialAugmentWide(interpolation=transforms.InterpolationMode.BILINEAR),
        transforms.ToTensor(),
        transforms.Normalize((0.485, 0.456, 0.406), (0.229, 0.224, 0.225)),
    ]
)


def stock(dataset: Dataset[Any]) -> DataLoader[Any]:
    return DataLoader(dataset, BATCH_SIZE, shuffle=True, num_workers=CORES, persistent_workers=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("images", type=Path)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--rounds", type=int, default=9)
    arguments = parser.parse_args()
    files, cache = sorted(arguments.images.glob("*/*")), arguments.folder / "cache"
    whole, double, *halves = (
        copied(files, count, arguments.folder / name)
        for name, count in (("whole", SAMPLES), ("double", 2 * SAMPLES), ("a", SAMPLES // 2), ("b", SAMPLES // 2))
    )
    opened = partial(feedbench.open_loader, recipe=RECIPE, batch_size=BATCH_SIZE, workers=CORES, cache_dir=cache)
    loaders = {
        "open_loader": opened(whole),
        "speed_up": feedbench.speed_up(stock(datasets.ImageFolder(whole, RECIPE)), cache_dir=cache),
        "subset": opened(double, subset=range(0, 2 * SAMPLES, 2)),
        "join": opened(halves),
    }
    ratio = in_rounds({name: partial(rate, loader) for name, loader in loaders.items()}, arguments.rounds)
    report("speed_up over open_loader", ratio("speed_up", "open_loader"), low=0.9)
    for name in ("subset", "join"):
        report(f"a {name} over the whole", ratio(name, "open_loader"), low=0.95)

    loaders = {
        "ImageFolder": stock(datasets.ImageFolder(halves[0], RECIPE)),
        "open_dataset": stock(feedbench.open_dataset(halves[0], transform=RECIPE, cache_dir=cache)),
        "speed_up": feedbench.speed_up(stock(datasets.ImageFolder(halves[0], RECIPE)), cache_dir=cache),
    }
    ratio = in_rounds({name: partial(rate, loader) for name, loader in loaders.items()}, arguments.rounds // 2)
    report("open_dataset under a DataLoader over ImageFolder", ratio("open_dataset", "ImageFolder"), low=3)
    print(f"speed_up over ImageFolder: {ratio('speed_up', 'ImageFolder'):.2f}")
    sys.exit(bool(MISSED))


if __name__ == "__main__":
    main()
