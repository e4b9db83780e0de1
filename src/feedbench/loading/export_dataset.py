"""`feedbench.open_dataset`: an export in place of torchvision's ImageFolder."""

import os
import warnings
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image
from torch.utils.data import Dataset

from feedbench.errors import UserError
from feedbench.loading.fields import Fields
from feedbench.loading.integrity import Guard, ShardGuard
from feedbench.loading.pixels.decoding import decode_picture
from feedbench.loading.ranks import settle_rank
from feedbench.loading.remote.location import open_remote
from feedbench.loading.stores.dataset import read_description
from feedbench.loading.stores.split import StoredSplit

PictureTransform = Callable[[Image.Image], Any]


class ExportDataset(Dataset[tuple[Any, ...]]):
    """An item is a PIL image and its label, and with `fields` also a dict."""

    def __init__(
        self,
        split: StoredSplit,
        guard: Guard,
        transform: PictureTransform | None = None,
        fields: Fields | None = None,
    ) -> None:
        self._split, self._guard, self._fields = split, guard, fields
        self.transform = transform
        self.target_transform: Callable[[int], Any] | None = None
        self.classes = split.description.classes
        self.class_to_idx = {name: label for label, name in enumerate(self.classes)}
        self.indices = split.indices
        """The manifest index of each item."""

    @cached_property
    def targets(self) -> list[int]:
        return list(self._split.labels.tolist())

    @cached_property
    def samples(self) -> list[tuple[str, int]]:
        """Each item's path in the source, and its label."""
        return list(zip(self._split.paths(np.arange(len(self))), self.targets, strict=True))

    def __len__(self) -> int:
        return len(self._split)

    def _pixels(self, position: int) -> np.ndarray:
        split = self._split
        ((number, place),) = split.locate(np.array([position]))
        if self._guard.before_read(number):
            split.close()
        with split.naming(number, place):
            content = split.reader(number, mapped=True)(place)
            if split.kind.file_per_sample and len(content) != split.shards[number].catalogue["nbytes"][place]:
                raise ValueError("its file has changed since the export")
            width, height = int(split.widths[position]), int(split.heights[position])
            return decode_picture(content, split.formats[position], width, height)

    def __getitem__(self, item: int) -> tuple[Any, ...]:
        position = range(len(self))[item]
        image, label = Image.fromarray(self._pixels(position)), int(self._split.labels[position])
        whole = np.array([[0, 0, *image.size, 0]])
        sample = (
            self.transform(image) if self.transform else image,
            self.target_transform(label) if self.target_transform else label,
        )
        if self._fields is None:
            return sample
        values = self._fields.of(np.array([position]), np.zeros(1, bool), whole)
        return *sample, {name: batch[0] for name, batch in values.items()}


def open_dataset(
    path: str | os.PathLike[str],
    *,
    split: str | None = None,
    transform: PictureTransform | None = None,
    fields: Sequence[str] | None = None,
    checksums: bool | None = None,
    cache_dir: str | os.PathLike[str] | None = None,
    cache_size: int | str | None = None,
    storage_options: Mapping[str, Any] | None = None,
) -> ExportDataset:
    """Opens an export for a stock DataLoader and any transform of PIL images."""
    remote = open_remote(path, split, cache_dir, cache_size, storage_options)
    folder = remote.folder if remote else Path(path).expanduser().resolve()
    description = read_description(folder)
    if remote:
        remote.fetch_all()
    guard = remote or ShardGuard(folder, description, description.split_named(split, folder), checksums)
    guard.check(*settle_rank(None, None))
    stored = StoredSplit(folder, split)
    wanted = None if fields is None else Fields(stored, fields)
    if wanted and "padding" in wanted.names:
        raise UserError("open_dataset has no field padding, since your sampler pads; ask for index to tell repeats.")
    if stored.store.seek_samples > 1:
        warnings.warn(
            f"{folder}: the {description.store} store reads {stored.store.seek_samples} samples to find one, so a "
            "shuffling sampler is slow; use open_loader, or export to a store with random access",
            stacklevel=2,
        )
    return ExportDataset(stored, guard, transform, wanted)
