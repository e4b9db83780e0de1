"""The readers that the bucket study times. Each runs in a process of its own, and yields a `Pass` for each epoch."""

import io
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import fsspec
import pandas as pd
import torch
from PIL import Image
from torch.utils.data import DataLoader
from torchvision import transforms

import feedbench
from feedbench.buckets import Location, Url
from feedbench.errors import UserError
from feedbench.preparing.sources import bucket
from feedbench.preparing.sources.protocol import Source, entries_of, open_reader

_BATCH_SIZE, _THREADS_PER_WORKER = 32, 16


class Pass(NamedTuple):
    epoch: str
    seconds: float
    first_batch_s: float


@dataclass(frozen=True)
class Work:
    labels: list[int]
    size: int
    workers: int
    scratch: Path
    """Each cache is a new folder in it."""


def _epochs(names: Iterable[str], open_batches: Callable[[], Any], work: Work) -> Iterator[Pass]:
    """The first includes opening the loader, which fetches what describes the dataset."""
    started, loader = time.perf_counter(), open_batches()
    for name in names:
        labels, arrivals = [], []
        for batch in loader:
            arrivals.append(time.perf_counter() - started)
            labels += batch[1].tolist()
        if sorted(labels) != sorted(work.labels):
            raise UserError(
                f"wrong samples: {len(labels):,} arrived, whose labels are not the {len(work.labels):,} stored"
            )
        yield Pass(name, arrivals[-1], arrivals[0])
        started = time.perf_counter()


def fetch_source(source: Source, rows: pd.DataFrame) -> Iterator[Pass]:
    with open_reader(source, rows.head(1)) as read:
        read(next(entries_of(rows)))  # Connecting is paid once, and is no part of a rate.
    started = time.perf_counter()
    with open_reader(source, rows) as read:
        for entry in entries_of(rows):
            read(entry)
    yield Pass("every", time.perf_counter() - started, float("nan"))


def fetch_objects(prefix: Url) -> Iterator[Pass]:
    step = bucket.LARGEST_RANGE
    ranges = [(name, start) for name, each in prefix.objects().items() for start in range(0, each.size, step)]
    started = time.perf_counter()
    with ThreadPoolExecutor(bucket.AT_ONCE) as pool:
        sum(pool.map(lambda each: len((prefix / each[0]).read(each[1], step)), ranges))
    yield Pass("every", time.perf_counter() - started, float("nan"))


def _crop(content: bytes, size: int) -> torch.Tensor:
    steps = [transforms.RandomResizedCrop(size), transforms.RandomHorizontalFlip(), transforms.PILToTensor()]
    crop: torch.Tensor = transforms.Compose(steps)(Image.open(io.BytesIO(content)).convert("RGB"))
    return crop


@dataclass(frozen=True)
class _Objects:
    urls: list[Url]
    work: Work

    def __len__(self) -> int:
        return len(self.urls)

    def __getitems__(self, positions: list[int]) -> list[tuple[torch.Tensor, int]]:
        with ThreadPoolExecutor(_THREADS_PER_WORKER) as pool:
            contents = zip(pool.map(lambda at: self.urls[at].read(), positions), positions, strict=True)
            return [(_crop(content, self.work.size), self.work.labels[at]) for content, at in contents]


def object_per_image(urls: list[Url], work: Work) -> Iterator[Pass]:
    """It keeps nothing, so its later epochs differ from the first only by having their connections."""
    dataset: Any = _Objects(urls, work)
    options: dict[str, Any] = {"num_workers": work.workers, "persistent_workers": True}
    yield from _epochs(("first", "later"), lambda: DataLoader(dataset, _BATCH_SIZE, shuffle=True, **options), work)


def own_loader(dataset: Location, work: Work) -> Iterator[Pass]:
    options: dict[str, Any] = {"batch_size": _BATCH_SIZE, "workers": work.workers, "size": work.size}
    with tempfile.TemporaryDirectory(dir=work.scratch) as cache:
        if isinstance(dataset, Url):
            fsspec.get_filesystem_class(dataset.scheme)  # No reader's imports are timed.
            options |= {"cache_dir": cache, "storage_options": dict(dataset.options)}
        yield from _epochs(
            ("first", "later"), lambda: feedbench.open_loader(str(dataset), pipeline="train", **options), work
        )


@dataclass(frozen=True)
class _Collate:
    size: int

    def __call__(self, samples: list[dict[str, Any]]) -> tuple[torch.Tensor, torch.Tensor]:
        images = torch.stack([_crop(bytes(each["image"]), self.size) for each in samples])
        return images, torch.tensor([each["label"] for each in samples])


def litdata_loader(chunks: Url, work: Work) -> Iterator[Pass]:
    import feedbench.loading.stores.litdata  # noqa: F401 (it turns off LitData's check for updates)

    # isort: split
    from litdata import StreamingDataLoader, StreamingDataset

    # LitData hands its options to boto3, which has other names than s3fs for most of them.
    given = {**chunks.options.get("client_kwargs", {}), **chunks.options}
    client = {name: given[name] for name in ("endpoint_url", "region_name") if name in given}

    def opened() -> Any:
        dataset = StreamingDataset(str(chunks), cache_dir=cache, shuffle=True, drop_last=False, storage_options=client)
        options: dict[str, Any] = {"num_workers": work.workers, "collate_fn": _Collate(work.size)}
        return StreamingDataLoader(dataset, batch_size=_BATCH_SIZE, **options)

    with tempfile.TemporaryDirectory(dir=work.scratch) as cache:
        yield from _epochs(("first", "later"), opened, work)
