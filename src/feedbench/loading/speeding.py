"""`feedbench.speed_up`: a stock DataLoader's batches, read in place and made by the kernel.

The result is a real DataLoader over the user's own Dataset and samplers, so a framework can take it apart and build
another. What it knows travels in its `worker_init_fn`, which gives each worker's copy of the Dataset a quick way to
make a batch. Where nothing needs Python, it starts no workers at all, and iterates through the `threads` engine.
"""

import copy
import logging
import zlib
from collections.abc import Iterator, Mapping
from contextlib import closing
from dataclasses import replace
from inspect import signature
from itertools import islice
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch.utils.data import DataLoader, default_collate

from feedbench.errors import UserError, nearest
from feedbench.loading.arguments import checked_device, default_workers, whole
from feedbench.loading.devices import BatchViews, Delivery, moved
from feedbench.loading.opening import open_loader
from feedbench.loading.ranks import launched_rank
from feedbench.loading.recipes.choosing import VALUE_KEYS
from feedbench.loading.recipes.explaining import explain, python_notice
from feedbench.loading.recipes.views import RECIPE_KEYS
from feedbench.loading.sampled import share_of
from feedbench.loading.showing import sheet
from feedbench.loading.stock_datasets import name_of
from feedbench.loading.twin import Twin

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


class FastDataLoader(DataLoader[Any]):
    """It has DataLoader's own constructor, since Lightning calls that with another sampler."""

    _last_seed: int | None = None

    @property
    def _twin(self) -> Twin:
        twin: Any = self.worker_init_fn
        if not isinstance(twin, Twin):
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

    def _by_threads(self, twin: Twin, seed: int) -> Iterator[list[Any]]:
        assert self.batch_sampler is not None
        # A sampler may fill one list again and again, and Lightning's starts anew at each iter() on its iterator.
        waiting, device = (list(batch) for batch in self.batch_sampler), twin.arguments.get("device")
        while asked := list(islice(waiting, _BATCHES_AT_ONCE)):
            feed = twin.feed(len(asked[0]), self.pin_memory and torch.cuda.is_available())
            if feed.samples.check(0, 1):
                feed.close()
            share, seed = share_of(asked, len(feed.samples), seed, twin.places), seed + 2**32
            # A script that resumes seeds torch as before. A stock loader's draws then fall on other samples.
            share = replace(share, epoch=share.epoch ^ zlib.crc32(share.draws.data))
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
    for name in {"padding", "crop"} & {*arguments.get("fields", ())}:
        raise UserError(f"speed_up has no field {name}; use open_loader, or ask for index to tell repeats.")
    if not isinstance(dataloader, DataLoader):
        raise TypeError(f"speed_up takes a DataLoader, not {type(dataloader).__name__}")
    if type(dataloader).__iter__ not in (DataLoader.__iter__, FastDataLoader.__iter__):
        raise UserError(
            f"speed_up cannot be sure what {type(dataloader).__name__} delivers, since it has its own __iter__; speed "
            "up the stock DataLoader first, and give that to watch or to accelerator.prepare."
        )
    if dataloader.batch_sampler is None:
        raise UserError("speed_up makes batches, and this DataLoader has batch_size=None; give it a batch_size.")


def _inside_prefetcher(prefetcher: Any, arguments: Mapping[str, Any]) -> Any:
    fast = speed_up(prefetcher.loader, **arguments)
    if any(recipe.values and recipe.values.floats for views in fast.worker_init_fn.views for recipe in views.recipes):
        raise ValueError("timm's prefetcher normalises bytes, so the recipe must not; leave out dtype, mean and std")
    prefetcher = copy.copy(prefetcher)
    vars(prefetcher).update(loader=fast, explain=fast.explain, show=fast.show)
    return prefetcher


def speed_up(dataloader: Any, **arguments: Any) -> Any:
    """A DataLoader that delivers what this one does, but reads the files in place and transforms them in the kernel.

        loader = feedbench.speed_up(loader)

    The arguments are those of `open_loader` that the DataLoader does not settle.
    """
    arguments = {key: value for key, value in arguments.items() if value is not None}
    if name_of(type(dataloader)) == "timm.data.loader.PrefetchLoader":
        return _inside_prefetcher(dataloader, arguments)
    _refuse_unknown(dataloader, arguments)
    if isinstance(own_init := dataloader.worker_init_fn, Twin):
        arguments, own_init = {**own_init.arguments, **arguments}, own_init.own_init
    twin = Twin(arguments, own_init)
    twin.read(dataloader.dataset)
    workers = whole("workers", arguments.get("workers", dataloader.num_workers), 0)
    changes_items = "workers" not in arguments and arguments.keys() & {*RECIPE_KEYS, *VALUE_KEYS, "fields"}
    if not workers and (changes_items or not twin.python_need(dataloader.collate_fn)):
        # Accelerate builds a stock DataLoader from the parts, and only in its workers does the twin take over.
        workers = default_workers({}, launched_rank()[1])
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
