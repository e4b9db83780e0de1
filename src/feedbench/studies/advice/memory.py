"""The memory that a node's loaders need for the whole dataset, of which only a sample was measured."""

import math
from dataclasses import dataclass

from feedbench.loading.stores import CATALOGUE_BYTES_PER_SAMPLE, MOST_OPEN_SHARDS, STORES
from feedbench.studies.advice.capacity import RankingRow, TrainingJob
from feedbench.studies.loaders.baselines import traits_of

_RATED_SAMPLES = 8192
"""Those of the shard for which a store gives its `open_shard_bytes`."""


@dataclass(frozen=True)
class DatasetSize:
    whole: int
    per_shard: int
    """The most in a shard of the export."""


def _open_shards_bytes(candidate: RankingRow, samples: DatasetSize) -> float:
    """In one reading process, once an epoch has touched every shard."""
    kind = STORES[candidate["store"]]
    shards = 1 if kind.one_file else max(1, math.ceil(samples.whole / samples.per_shard))
    each = kind.open_shard_bytes * max(1, samples.whole / shards / _RATED_SAMPLES)
    return each * min(shards, 1 if kind.streams else MOST_OPEN_SHARDS)


def node_memory_bytes(candidate: RankingRow, job: TrainingJob, samples: DatasetSize) -> int:
    """Each rank's loader with its catalogue and its open shards, and the page cache that a warm rate relies on."""
    rank = candidate["peak_memory_bytes"]
    if candidate["store"] in STORES:
        # Worker processes open the shards each for itself, and threads share them.
        readers = max(job.workers(candidate), 1) if "start_method" in traits_of(candidate["engine"]).options else 1
        rank += CATALOGUE_BYTES_PER_SAMPLE * samples.whole + readers * _open_shards_bytes(candidate, samples)
    return round(job.node.accelerators * rank + candidate["read_bytes"] * (candidate["page_cache"] == "warm"))
