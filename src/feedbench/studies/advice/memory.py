"""The memory that a node's loaders need for the whole dataset, of which only a sample was measured."""

from dataclasses import dataclass

from feedbench.studies.advice.supply import Job, RankingRow


@dataclass(frozen=True)
class Samples:
    measured: int
    whole: int
    per_shard: int
    """In the export."""


def node_memory_bytes(candidate: RankingRow, job: Job, samples: Samples) -> int:
    page_cache = candidate["whole_bytes"] * (candidate["page_cache"] == "warm")
    return round(job.node.accelerators * candidate["peak_memory_bytes"] + page_cache)
