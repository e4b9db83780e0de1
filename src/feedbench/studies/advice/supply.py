"""What a measured loader would deliver with other cores, beside a training loop. docs/models.md gives the reasons."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from feedbench.studies.loaders.baselines import traits_of

TARGET_UTILISATION = 0.9
# A loader that kept fewer of the cores busy was held back by something that more cores will not mend.
_CPU_BOUND_FROM = 0.75


@dataclass(frozen=True)
class Supply:
    core_s_per_sample: float
    rank_limit: float
    """Samples/s that one process cannot exceed."""
    node_limit: float
    """Samples/s that the disk cannot exceed."""
    shares_the_gil: bool

    def rate(self, cores: float, ranks: int, python_s_per_sample: float) -> float:
        """Samples/s for each of the ranks that share these cores, each spending so long in its own Python code."""
        share = cores / ranks
        alone = min(share / self.core_s_per_sample, self.rank_limit, self.node_limit / ranks)
        if self.shares_the_gil:
            return 1 / (1 / alone + python_s_per_sample / min(share, 1))
        return min(alone, share / (self.core_s_per_sample + python_s_per_sample))

    def cores_for(self, rate: float, ranks: int, python_s_per_sample: float) -> float:
        """The cores per rank that give this rate, or infinity if no number does."""
        low, high = 0.0, 4096.0
        if self.rate(high * ranks, ranks, python_s_per_sample) < rate:
            return math.inf
        while high - low > 1e-3:
            middle = (low + high) / 2
            low, high = (
                (middle, high) if self.rate(middle * ranks, ranks, python_s_per_sample) < rate else (low, middle)
            )
        return high


def supply_of(candidate: Mapping[Any, Any], warm: bool = False) -> Supply:
    """From a row of the ranking. `warm` asks for the warm rate where the cold one decides."""
    rate = candidate["warm_samples_per_s" if warm else "samples_per_s"]
    gil = traits_of(candidate["engine"]).shares_the_gil
    cores = min(candidate["cores"], max(candidate["workers"], 1))
    if rate * candidate["cpu_s_per_sample"] >= _CPU_BOUND_FROM * cores:
        if cores == candidate["cores"]:
            return Supply(cores / rate, math.inf, math.inf, gil)
        # There were cores to spare, and more workers gained nothing. The main process worked on one of those.
        return Supply(max(cores / rate, candidate["cpu_s_per_sample"]), rate, math.inf, gil)
    cold = candidate["page_cache"] == "cold" and not warm
    return Supply(candidate["cpu_s_per_sample"], math.inf if cold else rate, rate if cold else math.inf, gil)
