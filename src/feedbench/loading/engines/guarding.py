"""Holds each batch back until it is known that its files did not change while they were read."""

import gc
from collections.abc import Callable, Generator
from contextlib import closing
from dataclasses import replace
from typing import TypeVar

from feedbench.errors import UserError
from feedbench.loading.engines.order import Share
from feedbench.loading.engines.protocol import Batch, OrderedEngine
from feedbench.loading.samples.protocol import Samples

T = TypeVar("T")
_MOST_ATTEMPTS = 5


def intact(
    engine: OrderedEngine, samples: Samples, share: Share, finish: Callable[[Batch], T]
) -> Generator[T, None, None]:
    """What `finish` makes of each batch. Files that changed are refused, or read again if they prove to be intact."""
    positions, attempts = share.draws % engine.count, 0
    while attempts < _MOST_ATTEMPTS:
        with closing(engine.deliver(share)) as batches:
            while True:
                try:
                    if (batch := next(batches, None)) is None:
                        return
                    item = finish(batch)
                except Exception:  # A library may raise anything about a file that is being overwritten.
                    if samples.changed(positions):
                        break
                    raise
                if samples.changed(positions if batch.places is None else positions[batch.places]):
                    break
                share, attempts = replace(share, skip=share.skip + 1), 0
                del batch
                yield item
        engine.stop()
        samples.close()
        gc.collect()  # The traceback of an error may still keep a shard open.
        attempts += 1
    raise UserError(f"{samples.source}: its files keep changing, or the disk fails to read them; copy it elsewhere.")
