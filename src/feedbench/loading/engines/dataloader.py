"""Drives torch's DataLoader: persistent worker processes, each making whole batches."""

import sys
from abc import abstractmethod
from collections import deque
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from torch.utils.data import DataLoader, get_worker_info

from feedbench.errors import UserError
from feedbench.loading.engines.protocol import Batch, Batches, Engine, Settings

_PREFETCH = 2
Parts = tuple[torch.Tensor, np.ndarray, np.ndarray]
"""Images, labels and indices. The last two are small, and travel faster pickled than as shared tensors."""


class Requests:
    """The sampler. It lives in the main process, so each epoch can give the same workers other batches."""

    def __init__(self) -> None:
        self.items: list[Any] = []

    def __iter__(self) -> Iterator[Any]:
        return iter(self.items)


def empty_images(count: int, size: int) -> torch.Tensor:
    """Pixels of shape (count, size, size, 3). In a worker they lie in shared memory, as default_collate's do."""
    if get_worker_info() is None:
        return torch.empty((count, size, size, 3), dtype=torch.uint8)
    storage = torch.UntypedStorage._new_shared(count * size * size * 3)
    return torch.empty(0, dtype=torch.uint8).set_(storage).view(count, size, size, 3)


def _unchanged(item: Any) -> Any:
    return item


class DataLoaderEngine(Engine):
    def __init__(self, count: int, settings: Settings) -> None:
        super().__init__(count, settings)
        self._loader: DataLoader[Any] | None = None

    @property
    def in_flight(self) -> int:
        return max(1, _PREFETCH * self.settings.workers)

    @abstractmethod
    def source(self) -> dict[str, Any]:
        """DataLoader's `dataset` and, for a map-style one, its `sampler`."""

    @abstractmethod
    def request(self, loader: DataLoader[Any], number: int, cycles: int) -> None:
        """Sets what the next iteration delivers. With no cycles, that is a None from each worker."""

    def _new_loader(self) -> DataLoader[Any]:
        settings = self.settings
        options: dict[str, Any] = {}
        if settings.workers:
            context = settings.start_method or ("fork" if sys.platform == "linux" else "spawn")
            options = {"prefetch_factor": _PREFETCH, "persistent_workers": True, "multiprocessing_context": context}
        generator = torch.Generator().manual_seed(settings.seed * settings.world_size + settings.rank)
        return DataLoader(
            **self.source(),
            batch_size=None,
            num_workers=settings.workers,
            collate_fn=_unchanged,
            generator=generator,
            **options,
        )

    def start(self) -> None:
        self._loader = self._loader if self._loader is not None else self._new_loader()
        self.request(self._loader, 0, 0)
        deque(self._loader, maxlen=0)

    def epoch(self, number: int, cycles: int = 1) -> Batches:
        # An iteration takes the workers for itself, so that a second one at the same time gets others.
        loader, self._loader = self._loader if self._loader is not None else self._new_loader(), None
        self.request(loader, number, cycles)
        try:
            for images, labels, indices in loader:
                yield Batch(images, torch.from_numpy(labels), torch.from_numpy(indices))
        except RuntimeError as error:
            if any(sign in str(error) for sign in ("shared memory", "Bus error", "</torch_")):
                raise UserError(_SMALL_SHM) from error
            raise
        finally:
            self._loader = loader

    def stop(self) -> None:
        loader, self._loader = self._loader, None
        # Dropping the loader would do this too, but only once nothing else refers to it.
        if (running := getattr(loader, "_iterator", None)) is not None:
            running._shutdown_workers()


_SMALL_SHM = (
    "/dev/shm is too small for DataLoader's workers; enlarge it (docker run --shm-size 8g), lower the batch size or "
    "the workers, or use the threads engine."
)


class MapEngine(DataLoaderEngine):
    """For a dataset whose item is a batch: `dataset[epoch, draws]` gives `Parts`, and `dataset[None]` None."""

    def __init__(self, dataset: Any, count: int, settings: Settings) -> None:
        super().__init__(count, settings)
        self.dataset = dataset

    def source(self) -> dict[str, Any]:
        return {"dataset": self.dataset, "sampler": Requests()}

    def request(self, loader: Any, number: int, cycles: int) -> None:
        batches = self.settings.batched(self.settings.draws(self.count, number, cycles)) if cycles else []
        loader.sampler.items = [(number, draws) for draws in batches] if cycles else [None] * self.settings.workers

    def files(self) -> list[Any]:
        return list(self.dataset.files())

    def stop(self) -> None:
        super().stop()
        self.dataset.close()
