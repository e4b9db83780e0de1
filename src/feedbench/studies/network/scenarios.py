"""What a model's iteration takes in one layout of ranks, as rows of the published tables."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import product
from typing import Any

import numpy as np

from feedbench.fitting import schedules, sparsity
from feedbench.fitting.collectives import Piecewise
from feedbench.fitting.memory_saving import Verdict
from feedbench.fitting.rank_counts import Curve, Layout, Prediction, predict
from feedbench.fitting.schedules import WORTHWHILE, Step, Timeline
from feedbench.studies.network.layers import Layers
from feedbench.units import format_bytes

Rows = list[dict[str, Any]]
TOP_K = ("topk_per_layer", "topk_omgs")
_DENSITIES = (0.001, 0.002, 0.005, 0.01, 0.02, 0.05, 0.1, 0.2, 0.5, 1.0)
# So far outside the measured sizes, a line is an extrapolation.
_SIZE_MARGIN = 2


@dataclass(frozen=True)
class Sparsification:
    density: float
    selection_constant: float
    error: float = 0.0
    """The mean relative error of the selection times that follow from the constant."""


@dataclass(frozen=True)
class Contention:
    """`Step.contention`, with the least and the most that were measured."""

    share: float = 0.0
    low: float = 0.0
    high: float = 0.0


def _doubt(error: float) -> tuple[float, float]:
    """Factors for a time with this mean error. Twice the mean covers about nine errors in ten."""
    return 1 / (1 + 2 * error), 1 + 2 * error


def _verdict(savings: Iterable[float]) -> Verdict:
    """On the shares of an iteration that a change saves, at the extremes of what the timings allow."""
    enough = {saving >= WORTHWHILE for saving in savings}
    return "undecided" if len(enough) > 1 else "pays" if True in enough else "does not pay"


class Scenario:
    """Raises UnpredictableError if the curves do not cover the layout."""

    def __init__(
        self,
        layers: Layers,
        curves: Sequence[Curve],
        layout: Layout,
        sparse: Sparsification | None = None,
        contention: Contention | None = None,
        slowdown: float = 1.0,
    ) -> None:
        self.layers, self.layout = layers, layout
        self.slowdown = slowdown if layout.ranks > 1 else 1.0
        self.sparse = sparse if layout.ranks > 1 else None
        self.all_reduce, self.all_gather = (predict(curves, name, layout) for name in ("all_reduce", "all_gather"))
        # A broadcast moves as many bytes over each link as an all-gather.
        self.broadcast_s = sum(map(self.all_gather.cost.time, layers.broadcasts))
        step = layers.step.slowed(slowdown) if layout.ranks > 1 else layers.alone
        self._contention = contention or Contention()
        self.step = replace(step, forward_s=step.forward_s + self.broadcast_s, contention=self._contention.share)
        self.sweep = schedules.sweep_caps(self.step, self.all_reduce.cost)
        best = schedules.recommend_cap(self.sweep)
        self.cap_mb = best if best and self._cap_verdict(best) == "pays" else None

    @cached_property
    def _extremes(self) -> list[tuple[Step, Piecewise]]:
        """The step and the all-reduce, with α, β and the contention each at either end of its range."""
        factors = set(_doubt(self.all_reduce.error))
        return [
            (replace(self.step, contention=share), self.all_reduce.cost.scaled(alpha, beta))
            for share, alpha, beta in product({self._contention.low, self._contention.high}, factors, factors)
        ]

    def _at_extremes(self, dense: Timeline) -> np.ndarray:
        return np.array([schedules.simulate(step, cost, dense.ends).iteration_s for step, cost in self._extremes])

    def _cap_verdict(self, cap_mb: float | None) -> Verdict:
        return _verdict(1 - self._at_extremes(self.sweep[cap_mb]) / self._at_extremes(self.sweep[None]))

    @cached_property
    def bucket_verdict(self) -> Verdict:
        """Whether it pays to give DDP a cap."""
        if self.cap_mb:
            return "pays"
        return "does not pay" if all(self._cap_verdict(cap) == "does not pay" for cap in self.sweep) else "undecided"

    def _sparse_verdict(self, sparse: Sparsification, timeline: Timeline) -> Verdict:
        """Against the best dense schedule."""
        costs, dense_s = self._sparse_costs(sparse), self._at_extremes(self.timelines["optimum"])
        ends = (
            sparsity.SparseCosts(
                costs.all_gather.scaled(gather, gather), costs.ranks, costs.selection_constant * select
            )
            for gather, select in zip(_doubt(self.all_gather.error), _doubt(sparse.error), strict=True)
        )
        return _verdict(
            1 - sparsity.simulate_sparse(step, each, timeline.ends, sparse.density).iteration_s / dense
            for each, ((step, _), dense) in product(ends, zip(self._extremes, dense_s, strict=True))
        )

    @cached_property
    def verdicts(self) -> dict[str, Verdict]:
        """By schedule, for those that a user may choose."""
        found = {"ddp_recommended": self.bucket_verdict}
        if self.sparse:
            found |= {name: self._sparse_verdict(self.sparse, self.timelines[name]) for name in TOP_K}
        return found

    def _sparse_costs(self, sparse: Sparsification) -> sparsity.SparseCosts:
        return sparsity.SparseCosts(self.all_gather.cost, self.layout.ranks, sparse.selection_constant * self.slowdown)

    @cached_property
    def timelines(self) -> dict[str, Timeline]:
        timelines = schedules.dense_schedules(self.step, self.all_reduce.cost, self.cap_mb)
        if self.sparse:
            costs = self._sparse_costs(self.sparse)
            timelines |= sparsity.uniform_schedules(self.step, costs, self.sparse.density)
            timelines["topk_adaptive"] = sparsity.simulate_adaptive(self.step, self.all_reduce.cost, costs)
        return timelines

    def efficiency(self, timeline: Timeline) -> float:
        return self.layers.alone.compute_s / timeline.iteration_s

    def _outcome(self, timeline: Timeline, prediction: Prediction) -> dict[str, Any]:
        """The time, and how far it can be trusted."""
        (least, most), sizes = prediction.sizes, timeline.message_bytes
        outside = (sizes > 0) & ((sizes * _SIZE_MARGIN < least) | (sizes > most * _SIZE_MARGIN))
        durations = np.diff(timeline.messages).ravel()
        beyond = bool(durations[outside].sum() > 0.1 * durations.sum())
        notes = list(prediction.notes)
        if beyond:
            notes.append(f"extrapolated to messages outside the timed {format_bytes(least)} to {format_bytes(most)}")
        return {
            "iteration_s": timeline.iteration_s,
            "efficiency": self.efficiency(timeline),
            "messages": int(np.count_nonzero(sizes)) if self.layout.ranks > 1 else 0,
            "basis": "fitted" if beyond and prediction.basis == "measured" else prediction.basis,
            "extrapolated": prediction.extrapolated or beyond,
            "source": prediction.source,
            "note": "; ".join(notes),
        }

    def scaling_row(self) -> dict[str, Any]:
        """DDP with the recommended cap."""
        efficiencies = self.layers.alone.compute_s / self._at_extremes(self.sweep[self.cap_mb])
        return {
            **self._outcome(self.sweep[self.cap_mb], self.all_reduce),
            "efficiency_low": float(efficiencies.min()),
            "efficiency_high": float(efficiencies.max()),
            "bucket_cap_mb": self.cap_mb,
            "default_efficiency": self.efficiency(self.sweep[None]),
        }

    def schedule_rows(self) -> Rows:
        return [
            {
                "schedule": name,
                **self._outcome(timeline, self.all_gather if name.startswith("topk") else self.all_reduce),
                "communication_s": timeline.communication_s,
                "exposed_s": timeline.exposed_s,
                "selection_s": timeline.selection_s,
                "contention_s": timeline.contention_s,
                "slowdown": self.slowdown,
                "bucket_cap_mb": self.cap_mb if name == "ddp_recommended" else None,
                "density": self.sparse.density if self.sparse and name in TOP_K else None,
                "verdict": self.verdicts.get(name),
                "status": "ok",
            }
            for name, timeline in self.timelines.items()
        ]

    def bucket_rows(self) -> Rows:
        return [
            {"bucket_cap_mb": cap, "recommended": cap == self.cap_mb, **self._outcome(timeline, self.all_reduce)}
            for cap, timeline in self.sweep.items()
        ]

    def timeline_rows(self) -> Rows:
        """Spans from the start of the iteration. Selections lie inside the backward pass, which they lengthen."""
        rows, start = [], self.step.forward_s
        for name, timeline in self.timelines.items():
            update = timeline.iteration_s - start - self.step.update_s
            spans = {
                "forward": [(self.broadcast_s - start, 0.0)],
                "backward": [(0.0, self.step.backward_s + timeline.selection_s)],
                "selection": timeline.selections,
                "message": [(-start, self.broadcast_s - start), *timeline.messages],
                "contention": [(update - timeline.contention_s, update)],
                "update": [(update, update + self.step.update_s)],
            }
            rows += [
                {"schedule": name, "activity": activity, "start_s": start + first, "end_s": start + last}
                for activity, each in spans.items()
                for first, last in each
                if last > first
            ]
        return rows

    def density_rows(self) -> Rows:
        if not self.sparse:
            return []
        costs = self._sparse_costs(self.sparse)
        return [
            {"schedule": name, "density": density, **self._outcome(timeline, self.all_gather)}
            for density in sorted({*_DENSITIES, self.sparse.density})
            for name, timeline in sparsity.uniform_schedules(self.step, costs, density).items()
        ]

    def layer_density_rows(self) -> Rows:
        if not self.sparse:
            return []
        step = self.step
        densities, hidden = sparsity.hidden_densities(step, self.all_reduce.cost, self._sparse_costs(self.sparse))
        columns = zip(self.layers.names, step.values, step.backward_s - step.ready_s, densities, hidden, strict=True)
        return [
            dict(zip(("name", "parameters", "compute_left_s", "density", "hidden"), row, strict=True))
            for row in columns
        ]
