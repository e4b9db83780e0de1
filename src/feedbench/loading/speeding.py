"""`feedbench.speed_up`: a stock DataLoader's batches, read in place and made by the kernel.

The result is a real DataLoader over the user's own Dataset and samplers, so a framework can take it apart and build
another. What it knows travels in its `worker_init_fn`, which gives each worker's copy of the Dataset a quick way to
make a batch. Where nothing needs Python, it starts no workers at all, and iterates through the `threads` engine.
"""

import copy
import logging
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import closing
from inspect import signature
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch.utils.data import DataLoader, Dataset, default_collate, get_worker_info

from feedbench.errors import UserError, nearest
from feedbench.loading.arguments import checked_device, default_workers
from feedbench.loading.cache import CachePlace
from feedbench.loading.dataset import views_of
from feedbench.loading.devices import BatchViews, Delivery, moved
from feedbench.loading.engines.settings import Settings
from feedbench.loading.feed import Feed, make_feed
from feedbench.loading.fields import Fields
from feedbench.loading.items import ItemMaker
from feedbench.loading.opening import open_loader
from feedbench.loading.pictures.reading import Reading
from feedbench.loading.ranks import launched_rank
from feedbench.loading.recipes.choosing import VALUE_KEYS, Views, choose_views
from feedbench.loading.recipes.explaining import explain, python_notice
from feedbench.loading.recipes.views import RECIPE_KEYS
from feedbench.loading.sampled import share_of
from feedbench.loading.samples.files import Files
from feedbench.loading.samples.join import Join
from feedbench.loading.samples.protocol import Samples
from feedbench.loading.showing import sheet
from feedbench.loading.stock_datasets import Listing, listings_of, name_of

_TAKEN = (
    *RECIPE_KEYS,
    *VALUE_KEYS,
    "workers",
    "fields",
    "device",
    "pin_memory",
    "contiguous",
    "cache_dir",
    "cache_size",
)
# A sampler may have no end.
_BATCHES_AT_ONCE = 4096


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
        dataset, given = self.listing.dataset, {key for key, value in self._arguments.items() if value is not None}
        if given & {*RECIPE_KEYS} or (given & {*VALUE_KEYS} and dataset.transform is None):
            return choose_views(self._arguments)
        if given & {*VALUE_KEYS}:
            return choose_views({**self._arguments, "recipe": dataset.transform})
        return views_of(dataset.transform) if self.listing.lists else dataset.views

    def label(self, position: int) -> Any:
        change, label = self.listing.dataset.target_transform, self._labels[position]
        return label if change is None else change(label)


class _Twin(Dataset[Any]):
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

    def labels(self, places: np.ndarray) -> list[Any]:
        numbers, positions = self._located(places)
        return [self.sources[own].label(at) for own, at in zip(numbers.tolist(), positions.tolist(), strict=True)]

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
        stacks = collate_fn is default_collate or name_of(collate_fn) == "timm.data.loader.fast_collate"
        needs = (
            (not stacks, "collate_fn runs in Python"),
            (any(recipe.python for recipe in recipes), "some steps run in Python"),
            (not all(recipe.fixed for recipe in recipes), "the size follows from each picture's"),
            (any(views != self.views[0] for views in self.views), "the Datasets have different transforms"),
            (any(each.samples.streams for each in self.sources), "the store is a stream"),
            (len(self.sources) > 1 and any(each.fields for each in self.sources), "each Dataset has its own fields"),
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


class FastDataLoader(DataLoader[Any]):
    """It has DataLoader's own constructor, since Lightning calls that with another sampler."""

    _last_seed: int | None = None

    @property
    def _twin(self) -> _Twin:
        twin: Any = self.worker_init_fn
        if not isinstance(twin, _Twin):
            raise UserError("worker_init_fn was replaced after speed_up; set it on the DataLoader, and speed that up.")
        twin.read(self.dataset)
        return twin

    def __iter__(self) -> Any:
        twin = self._twin
        if not twin.python_need(self.collate_fn):
            # One draw, as a stock DataLoader makes, so that a sampler which follows torch's seed gives the same order.
            if self._last_seed is None or not self.persistent_workers:
                self._last_seed = int(torch.empty((), dtype=torch.int64).random_(generator=self.generator))
            self._last_seed += 1
            return self._by_threads(twin, self._last_seed)
        if self.num_workers:
            batches = super().__iter__()
        else:
            vars(alone := copy.copy(self))["dataset"] = twin
            batches = DataLoader.__iter__(alone)
        if (device := twin.arguments.get("device")) is None:
            return batches
        return (each.images[0] for each in Delivery(checked_device(device))(BatchViews((each,)) for each in batches))

    def _by_threads(self, twin: _Twin, seed: int) -> Iterator[list[Any]]:
        assert self.batch_sampler is not None
        waiting, device = iter(self.batch_sampler), twin.arguments.get("device")
        while asked := list(islice(waiting, _BATCHES_AT_ONCE)):
            feed = twin.feed(len(asked[0]), self.pin_memory and torch.cuda.is_available())
            if feed.samples.check(0, 1):
                feed.close()
            share, seed = share_of(asked, len(feed.samples), seed, twin.places), seed + 2**32
            assert share.edges is not None
            with closing(feed.deliver(feed.engine(0, 1, feed.workers_among(launched_rank()[1])), share)) as batches:
                for (images, _, *fields), start, stop in zip(batches, share.edges, share.edges[1:], strict=False):
                    labels = default_collate(twin.labels(share.draws[start:stop] % len(feed.samples)))
                    yield [images, moved(labels, device, feed.settings.pinned), *fields]

    def explain(self) -> str:
        """What is read, and where each step runs."""
        twin = self._twin
        read = ", ".join(f"{len(each.samples):,} pictures in {each.samples.source}" for each in twin.sources)
        if need := twin.python_need(self.collate_fn):
            how = f"Made in {self.num_workers or 'no'} worker processes, since {need}"
        else:
            feed = twin.feed(self.batch_size or 1, self.pin_memory and torch.cuda.is_available())
            how = f"Made by {feed.workers_among(launched_rank()[1])} threads, {feed.layout}"
        steps = dict.fromkeys(explain(views.recipes) for views in twin.views)
        return "\n".join([f"Reads {read}", how, *steps])

    def __repr__(self) -> str:
        return self.explain()

    def show(self, count: int = 16) -> Image.Image:
        """Some samples from all over the Dataset, as they are delivered, with their labels."""
        twin = self._twin
        with torch.random.fork_rng([]):
            items = twin.__getitems__(
                np.linspace(0, len(twin.places) - 1, min(count, len(twin.places)), dtype=int).tolist()
            )
        return sheet(items, twin.views[0], getattr(twin.sources[0].listing.dataset, "classes", []))


def _refuse_unknown(dataloader: Any, arguments: Mapping[str, Any]) -> None:
    for key in arguments.keys() - {*_TAKEN}:
        if key in signature(open_loader).parameters:
            raise ValueError(
                f"speed_up takes the samples, their order and the batch size from the DataLoader, so it has no {key}; "
                "set that on the DataLoader or its Dataset, or use open_loader"
            )
        raise TypeError(f'speed_up has no argument "{key}"; {nearest(key, _TAKEN)}')
    if not isinstance(dataloader, DataLoader):
        raise TypeError(f"speed_up takes a DataLoader, not {type(dataloader).__name__}")
    if type(dataloader).__iter__ not in (DataLoader.__iter__, FastDataLoader.__iter__):
        raise UserError(
            f"speed_up cannot be sure what {type(dataloader).__name__} delivers, since it has its own __iter__; speed "
            "up the stock DataLoader first, and give that to watch or to accelerator.prepare."
        )
    if dataloader.batch_sampler is None:
        raise UserError("speed_up makes batches, and this DataLoader has batch_size=None; give it a batch_size.")


def speed_up(dataloader: Any, **arguments: Any) -> Any:
    """A DataLoader that delivers what this one does, but reads the files in place and transforms them in the kernel.

        loader = feedbench.speed_up(loader)

    The arguments are those of `open_loader` that the DataLoader does not settle.
    """
    if name_of(type(dataloader)) == "timm.data.loader.PrefetchLoader":
        prefetching = copy.copy(dataloader)
        prefetching.loader = speed_up(dataloader.loader, **arguments)
        return prefetching
    _refuse_unknown(dataloader, arguments)
    own_init = dataloader.worker_init_fn
    twin = _Twin(arguments, own_init.own_init if isinstance(own_init, _Twin) else own_init)
    twin.read(dataloader.dataset)
    workers = arguments.get("workers", dataloader.num_workers)
    if not workers and not twin.python_need(dataloader.collate_fn):
        workers = default_workers({}, launched_rank()[1])  # For Accelerate, which starts workers of its own.
    fast = object.__new__(FastDataLoader)
    # Lightning may have noted how the stock loader was made, and would make this one in that way again.
    vars(fast).update({name: value for name, value in vars(dataloader).items() if not name.startswith("__")})
    vars(fast).update(
        _iterator=None,
        worker_init_fn=twin,
        num_workers=workers,
        prefetch_factor=(dataloader.prefetch_factor or 2) if workers else None,
        persistent_workers=dataloader.persistent_workers and bool(workers),
        pin_memory=arguments.get("pin_memory", dataloader.pin_memory),
    )
    if notice := python_notice([recipe for views in twin.views for recipe in views.recipes]):
        logging.getLogger("feedbench").warning("feedbench: %s", notice)
    return fast
