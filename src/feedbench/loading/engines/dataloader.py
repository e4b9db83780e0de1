"""Drives torch's DataLoader: persistent worker processes, each making whole batches."""

import math
import signal
import sys
from collections import deque
from collections.abc import Generator, Iterable, Iterator, Sequence
from contextlib import closing
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from torch.utils.data import DataLoader, get_worker_info

from feedbench.errors import UserError
from feedbench.loading.engines.order import Ordering, Share
from feedbench.loading.engines.protocol import Batch, Batches, OrderedEngine, Settings

_PREFETCH = 2
_SMALL_SHM = (
    "/dev/shm is too small for DataLoader's workers; enlarge it (docker run --shm-size 8g), lower the batch size or "
    "the workers, or use the threads engine."
)


class Parts(NamedTuple):
    """Of a `Batch`. The small ones are arrays, which travel faster pickled than as shared tensors."""

    images: torch.Tensor
    labels: np.ndarray
    indices: np.ndarray
    other_views: tuple[torch.Tensor, ...] = ()
    rows: Sequence[np.ndarray] | None = None
    moved: tuple[dict[str, Any], ...] = ()


class Requests:
    """The sampler. It lives in the main process, so each epoch can give the same workers other batches."""

    def __init__(self) -> None:
        self.items: Iterable[Any] = []

    def __iter__(self) -> Iterator[Any]:
        # DataLoader may ask for an iterator twice, and reads only the last.
        yield from self.items


def empty_images(shape: tuple[int, ...], dtype: torch.dtype) -> torch.Tensor:
    """In a worker they lie in shared memory, as default_collate's do."""
    if get_worker_info() is None:
        return torch.empty(shape, dtype=dtype)
    storage = torch.UntypedStorage._new_shared(math.prod(shape) * dtype.itemsize)
    return torch.empty(0, dtype=dtype).set_(storage).view(shape)


def _unchanged(item: Any) -> Any:
    return item


def _leave_interrupts_to_the_caller(_: int) -> None:
    # Ctrl-C reaches every process of the terminal, and would end the workers under a loop that catches it.
    signal.signal(signal.SIGINT, signal.SIG_IGN)


def _end_workers(loader: DataLoader[Any] | None) -> None:
    # Dropping the loader would do this too, but only once nothing else refers to it.
    if (running := getattr(loader, "_iterator", None)) is not None:
        running._shutdown_workers()


class MapEngine(OrderedEngine):
    """For a dataset whose item is a batch: `dataset[epoch, draws]` gives `Parts`, and `dataset[None]` None."""

    def __init__(self, dataset: Any, ordering: Ordering | int, settings: Settings) -> None:
        super().__init__(Ordering(ordering) if isinstance(ordering, int) else ordering, settings)
        self.dataset = dataset
        self._idle: DataLoader[Any] | None = None
        self._busy: set[DataLoader[Any]] = set()

    @property
    def in_flight(self) -> int:
        return max(1, _PREFETCH * self.settings.workers)

    def files(self) -> list[Path]:
        return list(self.dataset.files())

    def requests(self, share: Share) -> Iterator[tuple[np.ndarray, Any] | None]:
        """Each batch's places and what to ask of the dataset. The workers take turns, and None passes one over."""
        for places in self.ordering.waiting(self.settings, share):
            yield places, (share.epoch, share.draws[places])

    def _with_workers(self) -> DataLoader[Any]:
        settings = self.settings
        options: dict[str, Any] = {}
        if settings.workers:
            options = {
                "prefetch_factor": _PREFETCH,
                "persistent_workers": True,
                "multiprocessing_context": settings.start_method or ("fork" if sys.platform == "linux" else "spawn"),
                "worker_init_fn": _leave_interrupts_to_the_caller,
            }
        generator = torch.Generator().manual_seed(settings.seed * settings.world_size + settings.rank)
        return DataLoader(
            self.dataset,
            None,
            sampler=Requests(),
            num_workers=settings.workers,
            collate_fn=_unchanged,
            generator=generator,
            **options,
        )

    def _answers(self, items: Iterable[Any]) -> Iterator[Any]:
        # An iteration takes the workers for itself, so that a second one at the same time gets others.
        loader: Any = self._with_workers() if self._idle is None else self._idle
        self._idle, usable = None, False
        loader.sampler.items = items
        self._busy.add(loader)
        try:
            yield from loader
            usable = True
        except GeneratorExit:
            usable = True
            raise
        except RuntimeError as error:
            if any(sign in str(error) for sign in ("shared memory", "Bus error", "</torch_")):
                raise UserError(_SMALL_SHM) from error
            raise
        finally:
            # After an error or an interrupt, a worker may be dead or a queue half read.
            if usable and loader in self._busy and self._idle is None:
                self._idle = loader
            else:
                _end_workers(loader)
            self._busy.discard(loader)

    def start(self) -> None:
        deque(self._answers([None] * self.settings.workers), maxlen=0)

    def deliver(self, share: Share) -> Batches:
        asked: deque[np.ndarray] = deque()

        def items() -> Generator[Any, None, None]:
            for request in self.requests(share):
                if request:
                    asked.append(request[0])
                yield request[1] if request else None

        # Idle workers keep their last requests, which would keep this engine and so themselves alive.
        with closing(items()) as requests:
            for answer in filter(None, self._answers(requests)):
                images, labels, indices, others, rows, moved = Parts(*answer)
                numbers = torch.from_numpy(labels), torch.from_numpy(indices)
                yield Batch(images, *numbers, others, asked.popleft(), rows, moved)
        if asked:
            raise UserError("the epoch ended early: the workers were stopped, or their code raised StopIteration.")

    def stop(self) -> None:
        for loader in (self._idle, *self._busy):
            _end_workers(loader)
        self._idle = None
        self._busy.clear()
        self.dataset.close()
