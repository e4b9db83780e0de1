"""`threads` beside FFCV, DALI, LitData and TurboLoader, and our rows beside plain scripts: rivals.py IMAGES DIR

It needs the extras and `pip install turboloader==2.39.0`. DIR keeps the converted pictures for the next run.
"""

import io
import sys
import tarfile
import time
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from itertools import chain, islice, repeat
from pathlib import Path
from statistics import median
from typing import Any

import numpy as np
import torch
import turboloader
from goals import MISSED, report, run_workflow
from torchvision.io import ImageReadMode, decode_image
from torchvision.transforms import v2

from feedbench.loading.engines.choice import make_engine
from feedbench.loading.engines.protocol import Settings
from feedbench.loading.engines.rendering import Renderer
from feedbench.loading.samples.export import ExportSamples
from feedbench.loading.stores.litdata import stock_dataset
from feedbench.loading.stores.protocol import as_array
from feedbench.measuring.hardware import usable_cores
from feedbench.studies.loaders.timing import endless

ENCODINGS = ("original", "jpeg-256-90")
OURS = {"threads": "hdf5_packed", "ffcv": "ffcv", "dali": "folder", "litdata": "litdata", "lance": "lance"}
BATCH, CORES, ROUNDS, SECONDS, REPEATS = 32, usable_cores(), 3, 0.5, 100
AUGMENT = v2.Compose([v2.RandomResizedCrop(224), v2.RandomHorizontalFlip()])


def plain_dali(split: ExportSamples) -> Iterator[Any]:
    """The CPU form of the ImageNet pipeline in DALI's documentation."""
    from nvidia.dali import fn, pipeline_def

    @pipeline_def(batch_size=BATCH, num_threads=CORES, device_id=None)
    def pipeline() -> Any:
        files, labels = fn.readers.file(file_root=str(split.shards[0].path), random_shuffle=True)
        pictures = fn.resize(fn.decoders.image_random_crop(files, device="cpu"), size=(224, 224))
        return fn.flip(pictures, horizontal=fn.random.coin_flip()), labels

    running = pipeline()
    while True:
        yield torch.from_dlpack(running.run()[0].as_tensor())


def by_torchvision(rows: list[dict[str, Any]]) -> torch.Tensor:
    files = (torch.frombuffer(bytearray(row["image"]), dtype=torch.uint8) for row in rows)
    return torch.stack([AUGMENT(decode_image(file, ImageReadMode.RGB)) for file in files])


def by_our_pixels(split: ExportSamples, rows: list[dict[str, Any]]) -> torch.Tensor:
    """A collate function that does the engines' work on the pixels, so that only the reading differs."""
    renderer, by_index = Renderer(split, Settings(BATCH, 1).recipes, 0), np.argsort(split.indices)
    positions = by_index[np.searchsorted(split.indices, [row["index"] for row in rows], sorter=by_index)]
    (pixels,) = renderer.batch(renderer.plan(positions, 0), [as_array(row["image"]) for row in rows])
    return torch.as_tensor(pixels)


def plain_litdata(split: ExportSamples, collate: Callable[..., Any]) -> Iterable[Any]:
    from litdata import StreamingDataLoader

    dataset = stock_dataset(split.shards[0].path, shuffle=True, subsample=float(REPEATS))
    return StreamingDataLoader(dataset, batch_size=BATCH, num_workers=CORES, collate_fn=collate)


def plain_lance(split: ExportSamples, collate: Callable[..., Any]) -> Iterable[Any]:
    from lance.torch.data import SafeLanceDataset, get_safe_loader

    dataset = SafeLanceDataset(str(split.shards[0].path))
    sampler = torch.utils.data.RandomSampler(dataset, num_samples=REPEATS * len(dataset))
    return get_safe_loader(dataset, BATCH, CORES, sampler=sampler, collate_fn=collate)  # type: ignore[no-any-return]


def plain_turboloader(split: ExportSamples, archive: Path) -> Iterator[Any]:
    """The tar file holds each picture four times, so that the ends of epochs weigh little."""
    with tarfile.open(archive, "w") as file:
        for number, picture in enumerate(4 * split.files()):
            member = tarfile.TarInfo(f"{number:07d}.jpg")
            member.size = picture.stat().st_size
            file.addfile(member, io.BytesIO(picture.read_bytes()))
    options = {"image_size": 224, "output_format": "pytorch", "shuffle": True, "train_aug": True}
    loader = turboloader.DataLoader(str(archive), batch_size=BATCH, num_workers=CORES, **options)
    return (images for images, _ in chain.from_iterable(repeat(loader)))


def our_row(name: str, split: ExportSamples) -> Iterator[Any]:
    engine = make_engine("torch" if name == "lance" else name, split, Settings(BATCH, CORES))
    return (batch.images for batch in endless(engine))


def rate(batches: Iterator[Any]) -> float:
    """What was prepared ahead is used up first, and the loader comes to rest before the next one is timed."""
    list(islice(batches, 3 * CORES + 2))
    started, samples = time.perf_counter(), 0
    while time.perf_counter() - started < SECONDS:
        samples += sum(map(len, islice(batches, CORES)))
    measured = samples / (time.perf_counter() - started)
    time.sleep(min(0.5, (2 * CORES + 2) * BATCH / measured))
    return measured


def compare(folder: Path, encoding: str) -> None:
    packs = folder / "results/cache/pack_store"
    splits = {name: ExportSamples(next(packs.glob(f"{store}-{encoding}-*/out/store"))) for name, store in OURS.items()}
    loaders: dict[str, Iterable[Any]] = {name: our_row(name, split) for name, split in splits.items()}
    loaders |= {"plain dali": plain_dali(splits["dali"])}
    for name, plain in (("litdata", plain_litdata), ("lance", plain_lance)):
        loaders[f"plain {name}"] = plain(splits[name], partial(by_our_pixels, splits[name]))
    loaders["litdata with torchvision"] = plain_litdata(splits["litdata"], by_torchvision)
    loaders["turboloader"] = plain_turboloader(splits["dali"], folder / "turboloader.tar")
    running = {name: iter(loader) for name, loader in loaders.items()}
    for batches in running.values():
        list(islice(batches, CORES))
    rounds = [{name: rate(batches) for name, batches in running.items()} for _ in range(ROUNDS)]

    def ratio(first: str, second: str) -> float:
        return median(each[first] / each[second] for each in rounds)

    for name in running:
        speed = median(each[name] for each in rounds)
        print(f"{encoding}, {name}: {speed:,.0f} samples/s; threads over it {ratio('threads', name):.2f}", flush=True)
    for name in ("dali", "litdata", "lance"):
        report(f"{encoding}: {name} over its plain script", ratio(name, f"plain {name}"), 0.9, 1.1)
    for name in ("ffcv", "dali", "litdata", "turboloader"):
        report(f"{encoding}: threads over {name}", ratio("threads", name), low=1)


def main() -> int:
    images, folder = (Path(each).absolute() for each in sys.argv[1:3])
    if not (folder / "results/run/tables/stores.csv").exists():
        loaders = {"stores": list(OURS.values()), "encodings": list(ENCODINGS)}
        run_workflow(folder, "results/run/tables/stores.csv", images=str(images), loaders=loaders)
    for encoding in ENCODINGS:
        compare(folder, encoding)
    return len(MISSED) > 0


if __name__ == "__main__":
    sys.exit(main())
