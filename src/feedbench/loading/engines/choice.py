"""Makes an engine by name. Each is imported only when it is chosen."""

import numpy as np

from feedbench.loading.engines.protocol import Engine, Settings, UnsupportedError
from feedbench.loading.stores.dataset import StoredSplit


def make_engine(name: str, split: StoredSplit, settings: Settings) -> Engine:
    if name not in split.kind.engines:
        known = " or ".join(split.kind.engines)
        raise UnsupportedError(f"the {split.description.store} store is read by {known}, not by {name}.")
    if name == "threads":
        from feedbench.loading.engines.threads import ThreadsEngine

        return ThreadsEngine(split, settings)
    if name == "ffcv":
        from feedbench.loading.engines.ffcv import FfcvEngine, FfcvSamples

        return FfcvEngine(
            FfcvSamples(split.shards[0].path, np.arange(len(split)), split.indices, split.labels), settings
        )
    from feedbench.loading.engines.dataloader import MapEngine
    from feedbench.loading.engines.stored import StoredBatches, StreamEngine

    if split.kind.streams:
        return StreamEngine(split, settings)
    return MapEngine(StoredBatches(split, settings), len(split), settings)
