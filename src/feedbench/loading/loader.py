"""`feedbench.open_loader`: trains from an export through the engines that were measured."""

import os
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np
import torch

from feedbench.errors import UserError, nearest, one_line
from feedbench.files import read_json
from feedbench.loading.engines import ENGINES, engine_kind
from feedbench.loading.engines.choice import make_engine
from feedbench.loading.engines.protocol import Engine, Settings, Transform
from feedbench.loading.integrity import damage_of
from feedbench.loading.stores import STORES
from feedbench.loading.stores.dataset import LOADER_SETTINGS, Description, StoredSplit, read_description
from feedbench.measuring.hardware import CACHEABLE_SHARE, usable_cores, usable_memory_bytes

_PIPELINES = ("train", "eval", "resize")


class Loader:
    """Yields `(images, labels)`: uint8 of shape (batch, 3, size, size), channels last in memory, and int64."""

    def __init__(self, engine: Engine, classes: list[str], indices: np.ndarray) -> None:
        self._engine, self._epoch, self._advance = engine, 0, True
        self.classes = classes
        """The class names, by label."""
        self.indices = indices
        """The manifest index of each sample, in stored order."""
        self.batch_size, self.workers = engine.settings.batch_size, engine.settings.workers

    def __len__(self) -> int:
        """This rank's batches in an epoch."""
        return len(self._engine)

    def set_epoch(self, epoch: int) -> None:
        """Chooses the order and the crops. Until this is first called, each iteration takes the next epoch."""
        self._epoch, self._advance = _whole("epoch", epoch, 0), False

    def __iter__(self) -> Iterator[tuple[torch.Tensor, torch.Tensor]]:
        epoch = self._epoch
        self._epoch += self._advance
        with closing(self._engine.epoch(epoch)) as batches:
            for batch in batches:
                yield batch.images, batch.labels

    def close(self) -> None:
        """Ends the workers and closes the files, as dropping the loader also does."""
        self._engine.stop()


def _whole(name: str, value: Any, least: int) -> int:
    if isinstance(value, bool) or not isinstance(value, int | np.integer) or value < least:
        raise ValueError(f"{name} must be a whole number of at least {least}, not {value!r}")
    return int(value)


def _recommended(folder: Path) -> dict[str, Any]:
    try:
        return dict(read_json(folder / LOADER_SETTINGS)) if (folder / LOADER_SETTINGS).exists() else {}
    except (ValueError, TypeError) as error:
        raise UserError(f"{folder / LOADER_SETTINGS} is damaged ({one_line(error)}); delete it.") from None


def _refuse_damage(folder: Path, description: Description, split: str, checksums: bool | None) -> None:
    entries = description.splits[split]
    with ThreadPoolExecutor(min(8, usable_cores())) as pool:
        found = pool.map(lambda entry: damage_of(folder, description.store, entry, checksums), entries)
        for entry, damage in zip(entries, found, strict=True):
            if damage:
                raise UserError(
                    f"{folder / entry.path}: the shard {entry.name} is damaged: {damage}. Copy the export again, or "
                    f"delete {entry.catalogue} and run the export target again."
                )


def _default_workers(recommended: dict[str, Any], world_size: int) -> int:
    """The recommended workers per core, for this rank's share of this machine's cores."""
    cores = usable_cores() / min(world_size, int(os.environ.get("LOCAL_WORLD_SIZE", "1")))
    if "workers" not in recommended:
        return max(1, round(cores))
    workers, measured = recommended["workers"], recommended["cores"]
    # A loader that did not need all the cores there will not use more here.
    return int(max(1, round(cores * workers / measured if workers >= measured else min(workers, cores))))


def _default_engine(store: str, recommended: dict[str, Any], transforms: bool) -> str:
    """The recommended one. The simplest reads the same files where that is missing or cannot run the transform."""
    simplest = STORES[store].engines[-1]
    name: str = recommended.get("engine", simplest)
    kind = engine_kind(name)
    return name if all(map(find_spec, kind.requires)) and (kind.takes_transform or not transforms) else simplest


def open_loader(
    path: str | os.PathLike[str],
    *,
    batch_size: int | None = None,
    workers: int | None = None,
    split: str | None = None,
    pipeline: str | None = None,
    transform: Transform | str | None = None,
    shuffle: bool | None = None,
    seed: int = 0,
    drop_last: bool = False,
    rank: int | None = None,
    world_size: int | None = None,
    size: int | None = None,
    engine: str | None = None,
    checksums: bool | None = None,
) -> Loader:
    """Opens an export. What is left out follows the recommendation; docs/export.md describes each argument."""
    folder = Path(path).expanduser().resolve()
    description, recommended = read_description(folder), _recommended(folder)
    first = next(iter(description.splits))
    split = first if split is None else split
    if split not in description.splits:
        raise UserError(f'{folder}: no split "{split}"; {nearest(split, description.splits)}')
    if pipeline is None:
        pipeline = recommended.get("pipeline", "train")
        pipeline = "eval" if pipeline == "train" and split != first else pipeline
    if pipeline not in _PIPELINES:
        raise ValueError(f'unknown pipeline "{pipeline}"; {nearest(str(pipeline), _PIPELINES)}')
    distributed = torch.distributed.is_available() and torch.distributed.is_initialized()
    if world_size is None:
        world_size = torch.distributed.get_world_size() if distributed else 1
    if rank is None and world_size != 1 and not distributed:
        raise ValueError("give rank together with world_size")
    if rank is None:
        rank = torch.distributed.get_rank() if world_size != 1 else 0
    if _whole("rank", rank, 0) >= _whole("world_size", world_size, 1):
        raise ValueError(f"rank {rank} is not below world_size {world_size}")

    settings = Settings(
        batch_size=_whole("batch_size", recommended.get("batch_size", 64) if batch_size is None else batch_size, 1),
        workers=_default_workers(recommended, world_size) if workers is None else _whole("workers", workers, 0),
        pipeline=pipeline,
        size=_whole("size", recommended.get("size", 224) if size is None else size, 1),
        interpolation=recommended.get("interpolation", "auto"),
        transform=transform,
        shuffle=(split == first and pipeline != "eval") if shuffle is None else shuffle,
        seed=_whole("seed", seed, 0),
        drop_last=drop_last,
        rank=rank,
        world_size=world_size,
        start_method=recommended.get("start_method"),
        **{key: value for name in ENGINES for key, value in recommended.get(name, {}).items()},
    )
    _refuse_damage(folder, description, split, checksums)
    uncached = sum(entry.bytes for entry in description.splits[split]) > CACHEABLE_SHARE * usable_memory_bytes()
    engine = engine or _default_engine(description.store, recommended, bool(transform))
    stored = StoredSplit(folder, split, {**recommended.get("hdf5", {}), "uncached": uncached})
    return Loader(make_engine(engine, stored, settings), description.classes, stored.indices)
