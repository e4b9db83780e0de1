"""WebDataset shards, through the stock library's parsing and grouping, and Pillow.

The library has no way to read only a sample, so it is handed the stretches of the shards in which the sample lies.
"""

import io
from collections.abc import Iterable, Iterator

import numpy as np
import pandas as pd
from PIL import Image
from webdataset.tariterators import group_by_keys, tar_file_expander

from feedbench.loading.engines.dataloader import MapEngine
from feedbench.loading.engines.order import Ordering
from feedbench.loading.engines.protocol import Engine, Settings
from feedbench.preparing.sources import storage
from feedbench.preparing.sources.members import stretch_of
from feedbench.preparing.sources.protocol import Source
from feedbench.studies.loaders.baselines.archive import MemberBatches


class StreamBatches(MemberBatches):
    def load_batch(self, positions: list[int]) -> Iterable[Image.Image]:
        stretches = [(self.places[at][0], *stretch_of(self.entries[at].locator)) for at in positions]
        stream = io.BytesIO(b"".join(storage.read_range(*stretch) for stretch in stretches) + bytes(1024))
        samples = group_by_keys(tar_file_expander([{"url": self.source.path, "stream": stream}]))
        for position, sample in zip(positions, samples, strict=True):
            yield self.decode(sample[self.entries[position].path.rpartition("/")[2].partition(".")[2].lower()])


class _Runs(Ordering):
    """A batch is a run of neighbours, as a stream delivers them, and the runs come in a random order."""

    def whole(self, settings: Settings, epoch: int, cycles: int) -> np.ndarray:
        return np.arange(cycles * self.count)

    def batches(self, settings: Settings, epoch: int, share: int) -> Iterator[np.ndarray]:
        # The library takes two neighbours with one key for one sample, so no run goes past the end of the data.
        cycles = np.split(np.arange(share), range(-settings.rank * share % self.count or self.count, share, self.count))
        runs = [places for cycle in cycles for places in settings.batched(cycle)]
        return (runs[place] for place in np.random.default_rng([settings.seed, epoch]).permutation(len(runs)))


def make(source: Source, rows: pd.DataFrame, settings: Settings) -> Engine:
    return MapEngine(StreamBatches(source, rows.sort_values("index"), settings), _Runs(len(rows)), settings)
