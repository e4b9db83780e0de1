"""The user's own Dataset or DataLoader, which `loaders.baseline` names."""

import sys
from collections.abc import Callable, Generator
from contextlib import closing
from dataclasses import dataclass, replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch.utils.data import DataLoader, IterableDataset

from feedbench.errors import UserError
from feedbench.loading.engines.dataloader import Requests
from feedbench.loading.engines.order import Ordering
from feedbench.loading.engines.protocol import Batch, Batches, Engine, Settings
from feedbench.loading.watching.batch_sizes import pictures_in, samples_in
from feedbench.plugins import load_function, running_code_of
from feedbench.studies.loaders.baselines.user_probes import WorkerInit, add_up, files_read, split_time, time_this_worker
from feedbench.studies.loaders.trial import Row


@dataclass
class UserLoader:
    reference: str
    loader: DataLoader[Any]
    """Theirs, or a default one around their Dataset. It is never run, but rebuilt with each setting."""
    theirs: bool
    most_samples: int

    @cached_property
    def indices(self) -> np.ndarray | None:
        """As many samples as the other candidates get, or None where the Dataset or its sampler must choose them."""
        dataset: Any = self.loader.dataset
        if isinstance(dataset, IterableDataset) or self.loader.batch_sampler is None:
            return None
        return np.random.default_rng(0).choice(len(dataset), min(len(dataset), self.most_samples), replace=False)

    @cached_property
    def files(self) -> list[Path]:
        if self.indices is None:
            return []
        with running_code_of(self.reference, "failed"):
            return files_read(self.loader.dataset, self.indices.tolist(), self.loader.worker_init_fn, _start_method())


def _start_method(given: str | None = None) -> str:
    return given or ("fork" if sys.platform == "linux" else "spawn")


class UserEngine(Engine):
    """Keeps their Dataset, `collate_fn`, `worker_init_fn` and `prefetch_factor`, and sets the rest."""

    def __init__(self, user: UserLoader, settings: Settings) -> None:
        super().__init__(user.most_samples if user.indices is None else len(user.indices), settings)
        self._user, self._requests = user, Requests()
        self._loader: DataLoader[Any] | None = None
        self._prefetch = user.loader.prefetch_factor or 2

    @property
    def in_flight(self) -> int:
        return max(1, self._prefetch * self.settings.workers)

    def files(self) -> list[Path]:
        return self._user.files

    def _running(self, worker_init: WorkerInit = None) -> DataLoader[Any]:
        if self._loader is not None:
            return self._loader
        own, settings = self._user.loader, self.settings
        options: dict[str, Any] = {"collate_fn": own.collate_fn, "worker_init_fn": worker_init or own.worker_init_fn}
        if self._user.indices is not None:
            options["batch_sampler"] = self._requests
        elif isinstance(own.dataset, IterableDataset):
            options["batch_size"] = None if own.batch_sampler is None else settings.batch_size
        else:
            options |= {"batch_size": None, "sampler": own.sampler}
        if settings.workers:
            options |= {"num_workers": settings.workers, "prefetch_factor": self._prefetch, "persistent_workers": True}
            options["multiprocessing_context"] = _start_method(settings.start_method)
        self._loader = DataLoader(own.dataset, **options)
        return self._loader

    def start(self) -> None:
        self._requests.items = []
        # The first call starts the workers, and the second waits until each of them answers.
        for _ in range(2):
            iter(self._running())

    def _delivered(self, number: int, cycles: int) -> Generator[tuple[Any, int], None, None]:
        """Their batches, each with its number of samples."""
        user, settings, loader = self._user, self.settings, self._running()
        with running_code_of(user.reference, "failed"):
            if user.indices is not None:
                draws = user.indices[Ordering(self.count).share(settings, number, cycles).draws % self.count]
                self._requests.items = [each.tolist() for each in settings.batched(draws)]
                yield from zip(loader, map(len, self._requests.items), strict=True)
                return
            wanted = settings.share(self.count * cycles)
            while wanted > 0:
                before = wanted
                for batch in loader:
                    if not (size := samples_in(batch)):
                        raise UserError("its batches hold no array, so their samples cannot be counted.")
                    yield batch, size
                    if (wanted := wanted - size) <= 0:
                        return
                if wanted == before:
                    raise UserError("it delivers no batch, or none after its first epoch.")

    def epoch(self, number: int, cycles: int = 1) -> Batches:
        with closing(self._delivered(number, cycles)) as batches:
            for batch, size in batches:
                images, unknown = pictures_in(batch), torch.full((size,), -1)
                yield Batch(images if torch.is_tensor(images) else torch.empty((size, 0)), unknown, unknown)

    def stop(self) -> None:
        loader, self._loader = self._loader, None
        if (running := getattr(loader, "_iterator", None)) is not None:
            running._shutdown_workers()

    def profile(self, seconds: float) -> Row:
        """Where its time goes while all its workers run, and the settings that their DataLoader has today."""
        own = self._user.loader
        timed = UserEngine(self._user, replace(self.settings, workers=max(1, self.settings.workers)))
        timed._running(partial(time_this_worker, own.worker_init_fn))
        batches = ((batch[1], size) for epoch in range(sys.maxsize) for batch, size in timed._delivered(epoch, 20))
        try:
            row = split_time(add_up(batches, timed.in_flight, seconds))
        finally:
            timed.stop()
        return row | ({"own_workers": own.num_workers, "own_batch_size": own.batch_size} if self._user.theirs else {})


def maker(reference: str, samples: int) -> Callable[[Settings], UserEngine]:
    """Runs the user's function. The engines go through at most so many of its samples."""
    function = load_function(reference)
    with running_code_of(reference, "failed"):
        made = function()
    indexed = hasattr(made, "__getitem__") and hasattr(made, "__len__") and not isinstance(made, tuple | dict | str)
    if not (indexed or isinstance(made, DataLoader | IterableDataset)):
        raise UserError(
            f'config key loaders.baseline: "{reference}" returned {type(made).__name__}; it must return one Dataset '
            "or DataLoader, the one that you train on."
        )
    theirs = isinstance(made, DataLoader)
    user = UserLoader(reference, made if theirs else DataLoader(made), theirs, samples)
    if user.indices is not None and not len(user.indices):
        raise UserError(f'config key loaders.baseline: "{reference}" returned no samples; check the paths in it.')
    return partial(UserEngine, user)
