"""`feedbench.open_dataset`: an export in place of torchvision's ImageFolder."""

import os
import warnings
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np
from PIL import Image
from torch.utils.data import Dataset

from feedbench.errors import UserError, one_line
from feedbench.loading.fields import Fields
from feedbench.loading.ranks import settle_rank
from feedbench.loading.samples.export import ExportSamples
from feedbench.loading.samples.protocol import Samples
from feedbench.loading.sources import open_samples

PictureTransform = Callable[[Image.Image], Any]


_CURE = "choose samples with torch's Subset, and change labels with target_transform"


def read_only(array: np.ndarray) -> np.ndarray:
    """Sorting it in place would mislabel every sample."""
    view = array.view()
    view.flags.writeable = False
    return view


class _FixedList(list[Any]):
    def _refuse(self, *_: Any, **__: Any) -> Any:
        raise TypeError(f"changing this list would not change the samples; {_CURE}")

    append = extend = insert = remove = pop = clear = sort = reverse = _refuse
    __setitem__ = __delitem__ = __iadd__ = __imul__ = _refuse

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (list(self),)


class PictureDataset(Dataset[tuple[Any, ...]]):
    """An item is a PIL image and its label, and with `fields` also a dict."""

    def __init__(
        self,
        samples: Samples,
        transform: PictureTransform | None = None,
        fields: Fields | None = None,
        of_loader: bool = False,
    ) -> None:
        self._samples, self._fields = samples, fields
        self.transform = transform
        self.target_transform: Callable[[int], Any] | None = None
        self.classes = samples.classes
        self.class_to_idx = {name: label for label, name in enumerate(self.classes)}
        self._of_loader = of_loader

    def __setattr__(self, name: str, value: Any) -> None:
        if name in ("samples", "imgs", "targets", "indices", "loader"):
            raise AttributeError(f"setting {name} would not change the samples; {_CURE}")
        if name in ("transform", "target_transform") and getattr(self, "_of_loader", False):
            raise AttributeError(f"setting {name} would not change the loader's batches; open the loader again with it")
        super().__setattr__(name, value)

    @property
    def indices(self) -> np.ndarray:
        """The manifest index of each item."""
        return read_only(self._samples.indices)

    @cached_property
    def targets(self) -> list[int]:
        return _FixedList(self._samples.labels.tolist())

    @cached_property
    def samples(self) -> list[tuple[str, int]]:
        """Each item's path in the source, and its label."""
        return _FixedList(zip(self._samples.paths(np.arange(len(self))), self.targets, strict=True))

    def __len__(self) -> int:
        return len(self._samples)

    def _pixels(self, position: int) -> np.ndarray:
        samples, positions = self._samples, np.array([position])
        while True:
            samples.check_one(position)
            content = next(samples.read(positions, mapped=True))
            if not samples.changed(positions):
                break
            samples.close()
        try:
            return samples.decode(position, content)
        except (ValueError, OSError) as error:
            raise samples.unreadable(position, one_line(error)) from error

    def __getitem__(self, item: int) -> tuple[Any, ...]:
        position = range(len(self))[item]
        image, label = Image.fromarray(self._pixels(position)), int(self._samples.labels[position])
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
    source: Mapping[str, Any] | None = None,
) -> PictureDataset:
    """Opens an export or a folder of pictures, for a stock DataLoader and any transform of PIL images."""
    stored = open_samples(path, split, checksums, cache_dir, cache_size, storage_options, source).samples
    stored.check(*settle_rank(None, None))
    stored.check_one(0)  # An export at a URL is fetched now, and not by each worker.
    wanted = None if fields is None else Fields(stored, fields)
    if wanted and "padding" in wanted.names:
        raise UserError("open_dataset has no field padding, since your sampler pads; ask for index to tell repeats.")
    if isinstance(stored, ExportSamples) and stored.store.seek_samples > 1:
        warnings.warn(
            f"{stored.source}: the {stored.description.store} store reads {stored.store.seek_samples} samples to find "
            "one, so a shuffling sampler is slow; use open_loader, or export to a store with random access",
            stacklevel=2,
        )
    return PictureDataset(stored, transform, wanted)
