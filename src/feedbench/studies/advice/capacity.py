"""What a measured loader would deliver with other cores, beside a training loop."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

from feedbench.studies.advice.demand import Demand
from feedbench.studies.advice.settings import Node

RankingRow = Mapping[Any, Any]
Ranked = Mapping[tuple[str, ...], RankingRow]
"""By store, encoding and engine."""
TARGET_UTILISATION = 0.9
FEEDS_FROM = 1.1
"""A loader feeds a job if it is forecast to deliver this many times the demand."""
# A loader that kept fewer of its cores busy was waiting for something else.
_CPU_BOUND_FROM = 0.75


@dataclass(frozen=True)
class Capacity:
    core_s_per_sample: float
    rank_limit: float
    """Samples/s that one process cannot exceed."""
    node_limits: Mapping[str, float]
    """Samples/s that a whole node cannot exceed, by what sets each limit, such as "the disk"."""
    gil_share: float
    """The share of its work that Python's threads do, which stand still while the training loop holds the GIL."""

    def rate(self, cores: float, ranks: int, python_s_per_sample: float) -> float:
        """Samples/s for each of the ranks that share these cores, each spending so long in its own Python code."""
        share = cores / ranks
        alone = min(share / self.core_s_per_sample, *self._limits(ranks).values())
        locked_s = self.gil_share / alone + python_s_per_sample / min(share, 1)
        return min(alone, 1 / max(locked_s, (self.core_s_per_sample + python_s_per_sample) / share))

    def _limits(self, ranks: int) -> dict[str, float]:
        shared = {name: rate / ranks for name, rate in self.node_limits.items()}
        return {"one process of this loader": self.rank_limit, **shared}

    def obstacle(self, ranks: int) -> str:
        """What holds the rate down, however many cores there are."""
        name, rate = min(self._limits(ranks).items(), key=lambda limit: limit[1])
        return name if math.isfinite(rate) else "Python's lock"

    def cores_for(self, rate: float, ranks: int, python_s_per_sample: float) -> float:
        """The cores per rank that give this rate, rounded up to a tenth, or infinity if no number does."""
        low, high = 0, 40960
        if self.rate(high / 10 * ranks, ranks, python_s_per_sample) < rate:
            return math.inf
        while high - low > 1:
            middle = (low + high) // 2
            enough = self.rate(middle / 10 * ranks, ranks, python_s_per_sample) >= rate
            low, high = (low, middle) if enough else (middle, high)
        return high / 10

    def sped_up(self, factor: float) -> "Capacity":
        """The same loader at a moment when the machine is this many times as fast."""
        return replace(self, core_s_per_sample=self.core_s_per_sample / factor, rank_limit=self.rank_limit * factor)


def was_crowded_out(candidate: RankingRow) -> bool:
    """Other programs held the cores, so its rate tells little, and only its own processor time counts."""
    return bool(candidate.get("free_cores", math.inf) < _CPU_BOUND_FROM * candidate["cores"])


def capacity_of(candidate: RankingRow, warm: bool = False) -> Capacity:
    """From a row of the ranking. `warm` asks for the warm rate where the cold one decides."""
    rate, cpu_s = candidate["warm_samples_per_s" if warm else "samples_per_s"], candidate["cpu_s_per_sample"]
    gil = candidate["gil_share"] if candidate["gil_share"] > 0 else 0.0
    cores = min(candidate["cores"], max(candidate["workers"], 1))
    if was_crowded_out(candidate):
        rate = cores / cpu_s
    idle = rate * cpu_s < _CPU_BOUND_FROM * cores
    if idle and candidate["page_cache"] == "cold" and not warm:
        return Capacity(cpu_s, math.inf, {"the disk": rate}, gil)
    # Where cores were left over, the main process worked on one of those, and that is a cost too.
    core_s = min(max(cores / rate, cpu_s), candidate["cores"] / rate)
    # Idle cores alone prove no cap, since another program may have held them.
    limit = rate if candidate.get("worker_cap") in (True,) else math.inf
    if gil and candidate.get("augment_s", 0) > 0:
        limit = min(limit, 1 / candidate["augment_s"])
    return Capacity(core_s, limit, {}, gil)


@dataclass(frozen=True)
class TrainingJob:
    """The user's training job on one full node, and what each loader would mean for it."""

    demand: Demand
    node: Node

    @property
    def python_s(self) -> float:
        return self.node.python_share / self.demand.samples_per_s

    def cores(self, candidate: RankingRow) -> int:
        return int(self.node.cores or candidate["cores"])

    def headroom(self, candidate: RankingRow) -> float:
        """The forecast rate over the demand."""
        rate = capacity_of(candidate).rate(self.cores(candidate), self.node.accelerators, self.python_s)
        return rate / self.demand.samples_per_s

    def utilisation(self, candidate: RankingRow) -> float:
        return min(1.0, self.headroom(candidate))

    def feeds(self, candidate: RankingRow) -> bool:
        return self.headroom(candidate) >= FEEDS_FROM

    def cores_needed(self, candidate: RankingRow) -> float:
        """Per accelerator, to feed it with the margin."""
        return capacity_of(candidate).cores_for(
            FEEDS_FROM * self.demand.samples_per_s, self.node.accelerators, self.python_s
        )

    def workers(self, candidate: RankingRow) -> int:
        """For each rank: the measured number per core, for its share of the node."""
        share, measured = self.cores(candidate) / self.node.accelerators, candidate["workers"]
        if share == candidate["cores"]:
            return int(measured)
        if math.isfinite(capacity_of(candidate).rank_limit):
            return int(min(measured, max(1, round(share))))
        return int(max(1, round(share * max(1, measured / candidate["cores"]))))
