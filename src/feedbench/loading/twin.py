"""Stands in for a user's Dataset under `speed_up`: the same items, read in place and made by the kernel."""

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from torch.utils.data import Dataset, default_collate, get_worker_info

from feedbench.loading.cache import CachePlace
from feedbench.loading.dataset import views_of
from feedbench.loading.engines.settings import Settings
from feedbench.loading.feed import Feed, make_feed
from feedbench.loading.fields import Fields
from feedbench.loading.items import ItemMaker
from feedbench.loading.pictures.reading import Reading
from feedbench.loading.recipes.choosing import VALUE_KEYS, Views, choose_views
from feedbench.loading.recipes.views import RECIPE_KEYS
from feedbench.loading.samples.files import Files
from feedbench.loading.samples.join import Join
from feedbench.loading.samples.protocol import Samples
from feedbench.loading.stock_datasets import Listing, listings_of, name_of


class _Source:
    """One of the Datasets at the bottom, as Samples."""

    def __init__(self, listing: Listing, arguments: Mapping[str, Any]) -> None:
        self.listing, self._arguments, dataset = listing, arguments, listing.dataset
        self.samples: Samples
        if listing.lists:
            paths, self._labels = listing.paths_and_labels()
            cache = CachePlace(arguments.get("cache_dir"), arguments.get("cache_size"))
            unlabelled = np.zeros(len(paths), np.int64)
            self.samples = Files(Path.cwd(), paths, unlabelled, [""], reading=Reading(corrected=False), cache=cache)
        else:
            self.samples, self._labels = dataset.selection.samples, dataset.targets
        asked = arguments.get("fields")
        self.fields = Fields(self.samples, asked) if asked else None if listing.lists else dataset.fields
        self.maker = ItemMaker(self.samples)

    def views(self) -> Views:
        """As in `open_loader`, only `recipe` takes the place of the Dataset's transform."""
        dataset, given = self.listing.dataset, self._arguments.keys() & {*RECIPE_KEYS, *VALUE_KEYS}
        if not given:
            return views_of(dataset.transform) if self.listing.lists else dataset.views
        if dataset.transform is None and not given & {"recipe", "pipeline", "views"}:
            raise ValueError(
                f"speed_up cannot tell whether this loader trains or validates; give {min(given)} together with "
                'pipeline="train" or pipeline="eval"'
            )
        return choose_views({"recipe": dataset.transform, **self._arguments})

    def label(self, position: int) -> Any:
        change, label = self.listing.dataset.target_transform, self._labels[position]
        return label if change is None else change(label)


class Twin(Dataset[Any]):
    """Gives the items of the user's Dataset. As a `worker_init_fn`, it lends that ability to the worker's copy."""

    def __init__(self, arguments: Mapping[str, Any], worker_init_fn: Callable[[int], None] | None) -> None:
        self.arguments, self.own_init = arguments, worker_init_fn
        self.sources: list[_Source] = []
        self._feed: tuple[object, Feed] | None = None

    def read(self, dataset: Any) -> None:
        """Before each epoch, since a script may have changed the samples or the transform."""
        listings, self.places = listings_of(dataset)
        known = {id(each.listing.dataset): each for each in self.sources}
        self.sources = [
            same
            if (same := known.get(id(each.dataset))) and same.listing.lists == each.lists
            else _Source(each, self.arguments)
            for each in listings
        ]
        self.starts = np.cumsum([0, *(len(each.samples) for each in self.sources)])
        self.views = [each.views() for each in self.sources]

    def __call__(self, worker: int) -> None:
        if self.own_init:
            self.own_init(worker)
        if info := get_worker_info():
            self.read(info.dataset)
            vars(info.dataset)["__getitems__"] = self.__getitems__

    def _located(self, places: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        numbers = self.starts.searchsorted(places, "right") - 1
        return numbers, places - self.starts[numbers]

    def labels(self, places: np.ndarray) -> Any:
        """A tuple, which is what a stock DataLoader collates, and delivers where the labels are text."""
        numbers, positions = self._located(places)
        return tuple(self.sources[own].label(at) for own, at in zip(numbers.tolist(), positions.tolist(), strict=True))

    def __getitems__(self, items: Sequence[int]) -> list[Any]:
        numbers, positions = self._located(self.places[np.asarray(items)])
        made = {}
        for number in np.unique(numbers).tolist():
            source, own = self.sources[number], positions[numbers == number]
            labels = map(source.label, own.tolist())
            made[number] = iter(source.maker.items(self.views[number], own, labels, source.fields))
        return [next(made[number]) for number in numbers.tolist()]

    def python_need(self, collate_fn: Any) -> str | None:
        """Why a batch cannot be made without a DataLoader's workers, if it cannot."""
        recipes = self.views[0].recipes
        # timm's makes whole numbers of whatever a target_transform gives.
        plain = all(each.listing.dataset.target_transform is None for each in self.sources)
        stacks = collate_fn is default_collate or (plain and name_of(collate_fn) == "timm.data.loader.fast_collate")
        fields = [each.fields for each in self.sources if each.fields]
        needs = (
            (not stacks, "collate_fn runs in Python"),
            (any(recipe.python for recipe in recipes), "some steps run in Python"),
            (not all(recipe.fixed for recipe in recipes), "the size follows from each picture's"),
            (any(views != self.views[0] for views in self.views), "the Datasets have different transforms"),
            (any(each.samples.streams for each in self.sources), "the store is a stream"),
            (len(self.sources) > 1 and bool(fields), "each Dataset has its own fields"),
            (any("crop" in each.names for each in fields), "the Dataset has the field crop"),
        )
        return next((reason for needed, reason in needs if needed), None)

    def feed(self, batch_size: int, pin_memory: bool) -> Feed:
        key = (parts := [each.samples for each in self.sources], self.views[0], pin_memory)
        if self._feed is None or self._feed[0] != key:
            offsets = np.cumsum([0, *(int(each.indices.max()) + 1 for each in parts[:-1])]).tolist()
            samples = parts[0] if len(parts) == 1 else Join(parts, offsets)
            arguments = {"contiguous": True, **self.arguments, "pin_memory": pin_memory}
            settings = Settings(batch_size, 0, shuffle=False, sampled=True)
            self._feed = key, make_feed(samples, self.views[0], settings, self.sources[0].fields, arguments, {})
        return self._feed[1]
