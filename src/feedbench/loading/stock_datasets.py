"""Reads from a user's Dataset which files and labels it would deliver. It imports neither torchvision nor timm."""

import os
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from torch.utils.data import ConcatDataset, Subset

from feedbench.errors import UserError
from feedbench.loading.dataset import PictureDataset

_Lists = Callable[[Any], Sequence[Sequence[Any]]]
"""Gives a Dataset's pairs of a path and a label, or else its paths and its labels."""


def _attributes(*names: str) -> _Lists:
    return lambda dataset: [getattr(dataset, name) for name in names]


# By the class whose __getitem__ runs. Each opens its file with Pillow, converts it to RGB, and transforms it.
_KNOWN: dict[str, _Lists] = {
    "torchvision.datasets.folder.DatasetFolder": _attributes("samples"),
    "torchvision.datasets.imagenette.Imagenette": _attributes("_samples"),
    "torchvision.datasets.gtsrb.GTSRB": _attributes("_samples"),
    "torchvision.datasets.rendered_sst2.RenderedSST2": _attributes("_samples"),
    "torchvision.datasets.stanford_cars.StanfordCars": _attributes("_samples"),
    "torchvision.datasets.food101.Food101": _attributes("_image_files", "_labels"),
    "torchvision.datasets.flowers102.Flowers102": _attributes("_image_files", "_labels"),
    "torchvision.datasets.dtd.DTD": _attributes("_image_files", "_labels"),
    "torchvision.datasets.sun397.SUN397": _attributes("_image_files", "_labels"),
    "torchvision.datasets.fgvc_aircraft.FGVCAircraft": _attributes("_image_files", "_labels"),
    "timm.data.dataset.ImageDataset": lambda dataset: [dataset.reader.samples],
}
_LOADERS = ("torchvision.datasets.folder.default_loader", "torchvision.datasets.folder.pil_loader")
_TIMM_READER = "timm.data.readers.reader_image_folder.ReaderImageFolder"


def name_of(kind: Any) -> str:
    return f"{getattr(kind, '__module__', '')}.{getattr(kind, '__qualname__', kind)}"


def _owner(value: Any, method: str) -> type | None:
    return next((kind for kind in type(value).__mro__ if method in vars(kind)), None)


def _refusal(dataset: Any, cause: str) -> UserError:
    pairs = next((name for name in ("samples", "_samples") if hasattr(dataset, name)), None)
    return UserError(
        f"speed_up cannot be sure which pictures {type(dataset).__name__} delivers, since {cause}. If each is a file, "
        "write: "
        + (f"paths, labels = zip(*dataset.{pairs}); " if pairs else "")
        + "dataset = feedbench.open_files(paths, labels, transform=transform)"
    )


def _lists_of(dataset: Any) -> Sequence[Sequence[Any]]:
    owner = _owner(dataset, "__getitem__")
    if name_of(owner) not in _KNOWN or _owner(dataset, "__getitems__") or hasattr(dataset, "__iter__"):
        own = (
            "it is iterable"
            if hasattr(dataset, "__iter__")
            else f"{getattr(owner, '__name__', 'it')} has its own __getitem__"
        )
        raise _refusal(dataset, own)
    if hasattr(dataset, "loader"):
        if name_of(dataset.loader) not in _LOADERS:
            raise _refusal(dataset, f"its loader is {name_of(dataset.loader)}")
        if name_of(dataset.loader) == _LOADERS[0] and sys.modules["torchvision"].get_image_backend() != "PIL":
            raise _refusal(dataset, "torchvision's image backend is not PIL")
    if name_of(owner).startswith("timm"):
        if name_of(_owner(dataset.reader, "__getitem__")) != _TIMM_READER:
            raise _refusal(dataset, f"its reader is {type(dataset.reader).__name__}")
        if dataset.load_bytes or dataset.input_img_mode != "RGB" or getattr(dataset, "additional_features", None):
            raise _refusal(dataset, "it delivers more or other than an RGB picture and a label")
    return _KNOWN[name_of(owner)](dataset)


@dataclass
class Listing:
    """What one of the Datasets at the bottom held when it was read."""

    dataset: Any
    lists: list[list[Any]]
    """Empty for a Dataset of our own."""

    def paths_and_labels(self) -> tuple[list[str], list[Any]]:
        paths, labels = self.lists if len(self.lists) == 2 else zip(*self.lists[0], strict=True)
        return list(map(os.fspath, paths)), list(labels)


def listings_of(dataset: Any) -> tuple[list[Listing], np.ndarray]:
    """The Datasets at the bottom, and for each item of this one, its place among all of theirs, end to end."""
    listings: list[Listing] = []
    starts: dict[int, int] = {}

    def places(own: Any) -> np.ndarray:
        reads = {_owner(own, "__getitem__"), _owner(own, "__getitems__")} - {None}
        if reads == {Subset}:
            return np.asarray(places(own.dataset)[np.asarray(own.indices, np.int64)])
        if reads == {ConcatDataset}:
            return np.concatenate([places(each)[: len(each)] for each in own.datasets])
        lists = [] if reads == {PictureDataset} else [list(each) for each in _lists_of(own)]
        if id(own) not in starts:
            starts[id(own)] = sum(len(each.lists[0] if each.lists else each.dataset) for each in listings)
            listings.append(Listing(own, lists))
        return starts[id(own)] + np.arange(len(lists[0] if lists else own))

    return listings, places(dataset)
