"""Real recipes beside ImageFolder, DALI and albumentations: python benchmarks/augmentation.py IMAGES

IMAGES has JPEG photographs in class folders, which all read in place and deliver as the same type. They take turns,
and a rate is the samples of all turns over their time. It needs the extras.
"""

import argparse
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing
from functools import partial
from pathlib import Path
from typing import Any

import torch
from augmentation_rivals import MEAN, STD, AlbumentationsFolder, dali_pipeline
from goals import MISSED, report, run_workflow
from torch.utils.data import DataLoader, Dataset
from torchvision import transforms
from torchvision.datasets import ImageFolder

from feedbench import open_loader
from feedbench.loading.recipes.choosing import choose_views
from feedbench.loading.recipes.draws import Draws, sample_keys
from feedbench.measuring.hardware import usable_cores

CORES = usable_cores()
GOALS = {"TrivialAugmentWide": 6, "RandAugment": 6, "simclr": 6, "dino": 6, "timm": 5}
IN_PYTHON = {"own blur": 1, "two-crop wrapper": 1}
"""With steps that stay in Python, which must not make it slower than the stock loader."""
ALSO_EXPORTED = "TrivialAugmentWide"
Turn = Callable[[int], tuple[int, float]]
"""Runs about so many batches, and gives their samples and seconds."""


def all_views(views: list[Any], image: Any) -> list[Any]:
    return [view(image) for view in views]


def recipe_arguments(name: str, floats: bool) -> dict[str, Any]:
    if name in ("simclr", "dino"):
        return {"recipe": name} | ({"mean": MEAN, "std": STD} if floats else {})
    if name in IN_PYTHON:
        simclr = choose_views(recipe_arguments("simclr", floats)).recipes[0].stock()
        return {"recipe": [simclr] * 2 if name == "own blur" else partial(all_views, [simclr] * 2)}
    if name == "timm":
        from timm.data import create_transform

        options: dict[str, Any] = {"interpolation": "bicubic", "re_prob": 0.25, "re_mode": "pixel"}
        return {"recipe": create_transform(224, True, auto_augment="rand-m9-mstd0.5-inc1", **options)}
    bilinear = transforms.InterpolationMode.BILINEAR
    policy = transforms.RandAugment() if name == "RandAugment" else transforms.TrivialAugmentWide(31, bilinear)
    ending = [transforms.ToTensor(), transforms.Normalize(MEAN, STD)] if floats else [transforms.PILToTensor()]
    steps = [transforms.RandomResizedCrop(224), transforms.RandomHorizontalFlip(), policy, *ending]
    return {"recipe": transforms.Compose(steps)}


class Batches:
    """A batch sampler whose epochs are as long as a turn, so that no worker is busy in another's turn."""

    def __init__(self, samples: int, size: int) -> None:
        self.samples, self.size, self.count = samples, size, 0

    def __iter__(self) -> Iterator[list[int]]:
        order = torch.cat([torch.randperm(self.samples) for _ in range(1 + self.count * self.size // self.samples)])
        yield from order[: self.count * self.size].view(-1, self.size).tolist()


def of_dataset(dataset: Dataset[Any], samples: int, batch_size: int, collate: Any = None, persist: bool = True) -> Turn:
    batches = Batches(samples, batch_size)
    loader = DataLoader(
        dataset, batch_sampler=batches, num_workers=CORES, persistent_workers=persist, collate_fn=collate
    )

    def turn(count: int) -> tuple[int, float]:
        batches.count, started = -(-count // CORES) * CORES, time.perf_counter()
        return sum(len(labels) for _, labels in loader), time.perf_counter() - started

    return turn


def of_loader(loader: Any) -> Turn:
    def turn(count: int) -> tuple[int, float]:
        epochs, started = max(1, round(count / len(loader))), time.perf_counter()
        return sum(len(batch[1]) for _ in range(epochs) for batch in loader), time.perf_counter() - started

    return turn


def of_dali(pipeline: Any) -> Turn:
    """It runs two batches ahead, which are neither counted nor left to run into the next turn."""

    def turn(count: int) -> tuple[int, float]:
        for _ in range(3):
            pipeline.run()
        started = time.perf_counter()
        for _ in range(count):
            pipeline.run()
        seconds = time.perf_counter() - started
        time.sleep(3 * seconds / count)
        return count * pipeline.max_batch_size, seconds

    return turn


def rates(turns: dict[str, Turn], batch_size: int, seconds: float, rounds: int) -> dict[str, float]:
    counts, totals = {}, {name: [0.0, 0.0] for name in turns}
    for name, turn in turns.items():
        turn(CORES)
        samples, took = turn(CORES)
        counts[name] = max(4 * CORES, round(seconds * samples / took / batch_size))
    for number in range(rounds):
        for name in list(turns)[:: -1 if number % 2 else 1]:
            totals[name] = [sum(pair) for pair in zip(totals[name], turns[name](counts[name]), strict=True)]
    return {name: samples / took for name, (samples, took) in totals.items()}


def drawing_us(arguments: dict[str, Any], count: int = 2048) -> float:
    """The time for each sample that Python spends, which is for drawing the parameters of many at once."""
    recipes, keys = choose_views(arguments).recipes, sample_keys(0, 0, torch.arange(count).numpy())
    sides, started = torch.tensor([[500, 375]] * count).numpy(), time.perf_counter()
    for view, recipe in [*enumerate(recipes)] * 3:
        recipe.rows(Draws.for_view(keys, view), sides)
    return (time.perf_counter() - started) / 3 / count * 1e6


def compare(name: str, given: argparse.Namespace, export: Path | None) -> None:
    floats, size = not given.bytes or name == "timm", 8 if name == "dino" else 32
    arguments = recipe_arguments(name, floats)
    stock = partial(all_views, [recipe.stock() for recipe in choose_views(arguments).recipes])
    folder = ImageFolder(given.images, stock)
    files = [Path(file) for file, _ in folder.samples]
    with ExitStack() as opened:
        places = {"in place": given.images} | ({"tiled-256-90": export} if export and name == ALSO_EXPORTED else {})
        # Python steps get new workers in each epoch, as they do by default in a stock DataLoader.
        turns = {"ImageFolder": of_dataset(folder, len(files), size, persist=name not in IN_PYTHON)}
        if name in GOALS and not given.no_rivals:
            turns["albumentations"] = of_dataset(AlbumentationsFolder(name, files, floats), len(files), size)
            turns["DALI"] = of_dali(dali_pipeline(name, files, size, CORES, floats))
        for place, path in places.items():
            turns[place] = of_loader(opened.enter_context(closing(open_loader(path, batch_size=size, **arguments))))
        found = rates(turns, size, given.seconds, given.rounds)
    shown = ", ".join(f"{each} {rate:,.0f}" for each, rate in found.items())
    print(f"{name}, samples/s: {shown}; drawing takes {drawing_us(arguments):.1f} µs a sample")
    report(
        f"{name}: in place over ImageFolder", found["in place"] / found["ImageFolder"], low=(GOALS | IN_PYTHON)[name]
    )
    if "tiled-256-90" in found:
        report(f"{name}: tiled-256-90 over ImageFolder", found["tiled-256-90"] / found["ImageFolder"], low=14)
    if "DALI" in found:
        rival = max(found["DALI"], found["albumentations"])
        report(f"{name}: in place over the better rival", found["in place"] / rival, low=2)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("images", type=Path)
    parser.add_argument("--recipes", nargs="+", choices=[*GOALS, *IN_PYTHON], default=[*GOALS, *IN_PYTHON])
    parser.add_argument("--seconds", type=float, default=2, help="of a turn")
    parser.add_argument("--rounds", type=int, default=4)
    parser.add_argument("--bytes", action="store_true", help="deliver uint8, not normalised float32")
    parser.add_argument("--no-rivals", action="store_true")
    parser.add_argument("--export", type=Path, help="one of IMAGES as tiled-256-90; by default it is made")
    given = parser.parse_args()
    torch.set_num_threads(1)
    with tempfile.TemporaryDirectory() as scratch:
        if (export := given.export) is None and ALSO_EXPORTED in given.recipes:
            form = {"store": "hdf5_packed", "encoding": "tiled-256-90"}
            run_workflow(Path(scratch), "export", images=str(given.images.absolute()), export=form)
            export = Path(scratch, "results/run/export")
        for name in given.recipes:
            compare(name, given, export)
    sys.exit(bool(MISSED))


if __name__ == "__main__":
    main()
