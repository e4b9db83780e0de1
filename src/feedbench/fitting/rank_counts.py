"""Carries the fitted time of a collective from the measured rank counts to others."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal

from feedbench.fitting.collectives import Piecewise

Basis = Literal["measured", "fitted", "assumed"]
# A ring all-reduce is a reduce-scatter and then an all-gather, each over the whole buffer.
_STAND_IN = {"all_reduce": ("all_gather", 2.0), "all_gather": ("all_reduce", 0.5)}
# As found on OSU logs of 2, 4 and 8 nodes, when one count was predicted from the others.
_CARRIED_OVER_ERROR = 0.25


@dataclass(frozen=True, order=True)
class Layout:
    ranks: int
    nodes: int

    @classmethod
    def filling(cls, ranks: int, per_node: int) -> "Layout":
        return cls(ranks, math.ceil(ranks / per_node))

    @property
    def per_node(self) -> int:
        return math.ceil(self.ranks / self.nodes)

    def __str__(self) -> str:
        if self.ranks == 1:
            return "one rank"
        return f"{self.ranks:,} ranks on {'one node' if self.nodes == 1 else f'{self.nodes:,} nodes'}"


@dataclass(frozen=True)
class Curve:
    """A whole collective in one layout."""

    source: str
    collective: str
    layout: Layout
    cost: Piecewise
    sizes: tuple[float, float] = (0, math.inf)
    """The least and the most bytes that were measured."""
    preset: bool = False
    assumption: str = ""
    error: float = 0.0
    """The mean relative error on held-out sizes."""


@dataclass(frozen=True)
class Prediction:
    cost: Piecewise
    basis: Basis
    extrapolated: bool
    """Whether the rank count lies outside the measured ones."""
    sizes: tuple[float, float]
    source: str
    notes: tuple[str, ...]
    error: float = 0.0
    """The mean relative error to expect."""


class UnpredictableError(Exception):
    """The timings do not cover this case. The message says what would."""


def ring_factors(ranks: int) -> tuple[float, float]:
    """What one link's α and β are multiplied by in a ring all-reduce."""
    return 2 * (ranks - 1), 2 * (ranks - 1) / ranks


def on_a_ring(curve: Curve, ranks: int) -> Piecewise:
    """The same links in a ring of another length. An all-gather has half of each factor, so the same ratios."""
    (alpha, beta), (own_alpha, own_beta) = ring_factors(ranks), ring_factors(curve.layout.ranks)
    return curve.cost.scaled(alpha / own_alpha, beta / own_beta)


def _usable(curves: Sequence[Curve], collective: str, layout: Layout) -> list[Curve]:
    """The best kind of timings for the layout: alike in spanning nodes or not, the user's own, of this collective."""
    other, factor = _STAND_IN[collective]
    related = [curve for curve in curves if curve.collective in (collective, other)]
    if not related:
        raise UnpredictableError("there are no timings of all-reduce or all-gather; give a log of all_reduce_perf")
    allowed = [curve for curve in related if curve.layout.nodes > 1 or layout.nodes == 1]
    if not allowed:
        raise UnpredictableError(
            "timings from one node say nothing about the links between nodes; give a multi-node log in network.logs"
        )

    def remoteness(curve: Curve) -> tuple[bool, ...]:
        return curve.preset, (curve.layout.nodes > 1) != (layout.nodes > 1), curve.collective != collective

    least = min(map(remoteness, allowed))
    best = [curve for curve in allowed if remoteness(curve) == least]
    if best[0].collective != collective:
        note = f"{collective} is taken as {'twice' if factor > 1 else 'half'} the time of {other}, as on a ring"
        best = [
            replace(each, cost=each.cost.scaled(factor, factor), assumption=f"{each.assumption}; {note}".lstrip("; "))
            for each in best
        ]
    return (
        [curve for curve in best if curve.layout == layout]
        or [curve for curve in best if curve.layout.per_node == layout.per_node and layout.nodes > 1]
        or best
    )


def predict(curves: Sequence[Curve], collective: str, layout: Layout) -> Prediction:
    """The cost of all_reduce or all_gather. Of several curves with one rank count, the first is used.

    Between two measured counts, both are carried over as rings and weighted by their nearness in log(ranks).
    """
    ranks = layout.ranks
    if ranks == 1:
        return Prediction(Piecewise.line(0, 0), "measured", False, (0, math.inf), "", ("one rank sends nothing",))
    by_ranks = {curve.layout.ranks: curve for curve in reversed(_usable(curves, collective, layout))}
    below = max((count for count in by_ranks if count <= ranks), default=min(by_ranks))
    above = min((count for count in by_ranks if count >= ranks), default=max(by_ranks))
    used = [by_ranks[count] for count in sorted({below, above})]
    cost, notes = on_a_ring(used[0], ranks), []
    if below != above:
        share = math.log(ranks / below) / math.log(above / below)
        cost = cost.scaled(1 - share, 1 - share) + on_a_ring(used[1], ranks).scaled(share, share)
        notes.append(f"interpolated between {below} and {above} ranks")
    elif below != ranks:
        notes.append(f"extrapolated from {below} ranks as a ring")
    assumptions = [curve.assumption for curve in used if curve.assumption]
    for curve in used:
        timed = curve.layout
        if not curve.preset and timed.nodes > 1 and (layout.nodes == 1 or timed.per_node != layout.per_node):
            assumptions.append(f"the timings are of {timed}")
    basis: Basis = "assumed" if assumptions or used[0].preset else "fitted" if notes else "measured"
    return Prediction(
        cost,
        basis,
        extrapolated=below == above != ranks,
        sizes=(max(curve.sizes[0] for curve in used), min(curve.sizes[1] for curve in used)),
        source=", ".join(dict.fromkeys(curve.source for curve in used)),
        notes=tuple(dict.fromkeys(notes + assumptions)),
        error=max(*(curve.error for curve in used), 0 if basis == "measured" else _CARRIED_OVER_ERROR),
    )
