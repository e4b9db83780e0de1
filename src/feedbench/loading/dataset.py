"""`feedbench.open_dataset`: an export or a folder in place of torchvision's ImageFolder."""

import os
import sys
import warnings
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np
from torch.utils.data import Dataset

from feedbench.errors import UserError
from feedbench.loading.fields import Fields
from feedbench.loading.items import ItemMaker
from feedbench.loading.ranks import settle_rank
from feedbench.loading.recipes.choosing import Views, choose_views
from feedbench.loading.recipes.recipe import Transform
from feedbench.loading.recipes.translation import snapshot, translate
from feedbench.loading.samples.export import ExportSamples
from feedbench.loading.selection import Selection, select

Source = str | os.PathLike[str] | Dataset[Any]
Chosen = Iterable[int | str | os.PathLike[str]] | np.ndarray
_CURE = "choose samples with subset, exclude or classes, and change labels with target_transform"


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


def views_of(transform: Any) -> Views:
    """A Dataset's transform may also be a preset's name, or a list."""
    if isinstance(transform, str | list | tuple):
        return choose_views({"recipe": transform})
    return Views((translate(transform),), as_list=False)


class PictureDataset(Dataset[tuple[Any, ...]]):
    """An item is what the transform makes of a PIL image, and its label; and with `fields` also a dict."""

    def __init__(
        self,
        selection: Selection,
        transform: Transform | None = None,
        fields: Fields | None = None,
        views: Views | None = None,
    ) -> None:
        """A loader's own Dataset has its `views`, whatever the transform."""
        self.selection, self.fields, self._maker = selection, fields, ItemMaker(selection.samples)
        self.transform = transform
        self.target_transform: Callable[[int], Any] | None = None
        self.classes = selection.samples.classes
        self.box_classes = list(selection.samples.box_classes)
        self.class_to_idx = {name: label for label, name in enumerate(self.classes)}
        self._views = views
        self._read: tuple[Any, Views] | None = None

    def __setattr__(self, name: str, value: Any) -> None:
        if name in ("samples", "imgs", "targets", "indices", "loader"):
            raise AttributeError(f"setting {name} would not change the samples; {_CURE}")
        if name in ("transform", "target_transform") and getattr(self, "_views", None):
            raise AttributeError(f"setting {name} would not change the loader's batches; open the loader again with it")
        super().__setattr__(name, value)

    def __repr__(self) -> str:
        return f"<feedbench Dataset: {self.selection.describe()}>"

    @property
    def indices(self) -> np.ndarray:
        """The manifest index of each item."""
        return read_only(self.selection.samples.indices)

    @cached_property
    def targets(self) -> list[int]:
        return _FixedList(self.selection.samples.labels.tolist())

    @cached_property
    def samples(self) -> list[tuple[str, int]]:
        """Each item's path in the source, and its label."""
        return _FixedList(zip(self.selection.samples.paths(np.arange(len(self))), self.targets, strict=True))

    @property
    def views(self) -> Views:
        """The transform is read each time, since a schedule may change it."""
        if self._views:
            return self._views
        now = snapshot(self.transform)
        if self._read is None or self._read[0] != now:
            self._read = now, views_of(self.transform)
        return self._read[1]

    def __len__(self) -> int:
        return len(self.selection.samples)

    def _items(self, items: Sequence[int]) -> list[tuple[Any, ...]]:
        positions = np.array([range(len(self))[item] for item in items], np.int64)
        labels: Iterable[Any] = self.selection.samples.labels[positions].tolist()
        labels = map(self.target_transform, labels) if self.target_transform else labels
        return self._maker.items(self.views, positions, labels, self.fields)

    def __getitem__(self, item: int) -> tuple[Any, ...]:
        return self._items([item])[0]

    def __getattr__(self, name: str) -> Any:
        """Through `__getitems__`, a DataLoader asks for a whole batch, whose draws cost as little as one sample's."""
        # It would pass by the __getitem__ of a subclass, or of a wrapper that hands on unknown attributes.
        handed_on = sys._getframe(1).f_code.co_name == "__getattr__"
        if name == "__getitems__" and type(self).__getitem__ is PictureDataset.__getitem__ and not handed_on:
            return self._items
        raise AttributeError(f"the Dataset has no attribute {name!r}")


def open_dataset(
    path: Source | Sequence[Source],
    *,
    split: str | Sequence[str] | None = None,
    transform: Transform | None = None,
    target_transform: Callable[[int], Any] | None = None,
    fields: Sequence[str] | None = None,
    subset: Chosen | None = None,
    exclude: Chosen | None = None,
    classes: Sequence[str] | None = None,
    checksums: bool | None = None,
    cache_dir: str | os.PathLike[str] | None = None,
    cache_size: int | str | None = None,
    storage_options: Mapping[str, Any] | None = None,
    source: Mapping[str, Any] | None = None,
) -> PictureDataset:
    """Opens an export or a folder of pictures, for a stock DataLoader and any transform of PIL images."""
    selection = select(path, dict(locals()))
    samples = selection.samples
    samples.check(*settle_rank(None, None))
    for leaf in samples.leaves():
        leaf.check_one(0)  # An export at a URL is fetched now, and not by each worker.
        if isinstance(leaf, ExportSamples) and leaf.store.seek_samples > 1:
            warnings.warn(
                f"{leaf.source}: the {leaf.description.store} store reads {leaf.store.seek_samples} samples to find "
                "one, so a shuffling sampler is slow; use open_loader, or export to a store with random access",
                stacklevel=2,
            )
    wanted = None if fields is None else Fields(samples, fields)
    if wanted and "padding" in wanted.names:
        raise UserError("open_dataset has no field padding, since your sampler pads; ask for index to tell repeats.")
    dataset = PictureDataset(selection, transform_for(path, transform), wanted)
    dataset.target_transform = target_transform
    return dataset


def transform_for(path: Any, given: Any) -> Any:
    """That of the Datasets among the paths holds where no other is given."""
    datasets = [
        each for each in (path if isinstance(path, list | tuple) else [path]) if isinstance(each, PictureDataset)
    ]
    if any(each.target_transform for each in datasets):
        raise UserError("the Dataset's target_transform would be lost; give a DataLoader over it to speed_up.")
    if given is not None or not datasets:
        return given
    if any(each.transform is not datasets[0].transform for each in datasets):
        raise UserError("these Datasets have different transforms; give one for all, or use torch's ConcatDataset.")
    return datasets[0].transform
