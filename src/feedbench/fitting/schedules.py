"""When gradients are sent, and how long an iteration then takes.

A schedule cuts the tensors, in the order in which they become ready, into buckets. It is written as its `ends`: the
index after each bucket's last tensor.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from feedbench.fitting.collectives import Piecewise

MIB = 2**20
DDP_DEFAULT_CAP_MB, DDP_FIRST_CAP_MB = 25, 1
WORTHWHILE = 0.01
"""A smaller share of the iteration is no reason to leave DDP's default."""
_ROUNDING = 1e-12
_CAPS_MB = tuple(float(f"{step}e{power}") for power in range(-2, 6) for step in (1, 1.5, 2.5, 4, 6))


@dataclass(frozen=True)
class Step:
    """One rank's training step. The arrays have an entry per gradient tensor, the first to be ready first."""

    bytes: np.ndarray
    values: np.ndarray
    ready_s: np.ndarray
    """From the start of the backward pass."""
    backward_s: float
    forward_s: float = 0.0
    update_s: float = 0.0
    contention: float = 0.0
    """The share of a message's time that the backward pass loses while both run, where they share CPU cores."""

    @property
    def compute_s(self) -> float:
        return self.forward_s + self.backward_s + self.update_s

    def slowed(self, factor: float) -> "Step":
        times = ("ready_s", "backward_s", "forward_s", "update_s")
        return replace(self, **{name: getattr(self, name) * factor for name in times})

    def with_copies(self, copy_s: np.ndarray) -> "Step":
        """As DDP runs it: each gradient is copied into its bucket when it is ready, and back before the update."""
        total = float(copy_s.sum())
        ready_s = self.ready_s + np.cumsum(copy_s)
        return replace(self, ready_s=ready_s, backward_s=self.backward_s + total, update_s=self.update_s + total)


@dataclass(frozen=True)
class Timeline:
    """Spans are (start, end), from the start of the backward pass."""

    step: Step
    ends: Sequence[int]
    message_bytes: np.ndarray
    messages: list[tuple[float, float]]
    selections: list[tuple[float, float]] = field(default_factory=list)

    @property
    def selection_s(self) -> float:
        return sum(end - start for start, end in self.selections)

    @property
    def communication_s(self) -> float:
        return sum(end - start for start, end in self.messages)

    @property
    def exposed_s(self) -> float:
        """How long the update waits for the network."""
        return max(self.messages[-1][1] - self.step.backward_s - self.selection_s, 0.0)

    @property
    def contention_s(self) -> float:
        return self.step.contention * max(self.communication_s - self.exposed_s, 0.0)

    @property
    def iteration_s(self) -> float:
        return self.step.compute_s + self.selection_s + self.exposed_s + self.contention_s


def bucket_sums(amounts: np.ndarray, ends: Sequence[int]) -> np.ndarray:
    return np.add.reduceat(amounts, [0, *ends[:-1]])


def in_turn(ready_s: np.ndarray, durations_s: np.ndarray) -> list[tuple[float, float]]:
    """A message starts when it is ready and the one before it has been sent."""
    spans, free = [], 0.0
    for ready, duration in zip(ready_s.tolist(), durations_s.tolist(), strict=True):
        start = max(ready, free)
        free = start + duration
        spans.append((start, free))
    return spans


def simulate(step: Step, cost: Piecewise, ends: Sequence[int], overlap: bool = True) -> Timeline:
    sizes = bucket_sums(step.bytes, ends)
    ready_s = step.ready_s[np.array(ends) - 1] if overlap else np.full(len(ends), step.backward_s)
    return Timeline(step, ends, sizes, in_turn(ready_s, cost.times(sizes)))


def per_layer(step: Step) -> list[int]:
    return list(range(1, len(step.bytes) + 1))


def ddp_buckets(step: Step, cap_mb: float | None = None) -> list[int]:
    """DDP closes a bucket once it has reached the cap. Only with no cap given is its first bucket a small one."""
    first, later = (DDP_FIRST_CAP_MB, DDP_DEFAULT_CAP_MB) if cap_mb is None else (cap_mb, cap_mb)
    ends: list[int] = []
    held = 0
    for end, size in enumerate(step.bytes.tolist(), 1):
        held += size
        if held >= int((later if ends else first) * MIB) or end == len(step.bytes):
            ends.append(end)
            held = 0
    return ends


def mg_wfbp(step: Step, cost: Piecewise) -> list[int]:
    """A bucket takes in the next tensor when that is ready less than α after the bucket could start."""
    ends, held, free = [], 0.0, 0.0
    for end in range(1, len(step.bytes)):
        held += step.bytes[end - 1]
        start = max(step.ready_s[end - 1], free)
        if step.ready_s[end] - start >= cost.segment_at(held).alpha_s:
            ends.append(end)
            held, free = 0.0, start + cost.time(held)
    return [*ends, len(step.bytes)]


def _unbeaten(finish: np.ndarray, busy: np.ndarray, contention: float) -> np.ndarray:
    """Which cuts of one prefix can still lead to the optimum of (1 − contention)·finish + contention·busy.

    Finishing earlier never delays what follows, and never gains more than the lead itself. So a cut is beaten by one
    that is no worse so far and has kept the link no busier. Without contention, the earliest beats all.
    """
    if not contention:
        return np.array([finish.argmin()])
    so_far = (1 - contention) * finish + contention * busy
    rivals = np.flatnonzero(busy <= busy[so_far.argmin()])
    rivals = rivals[np.lexsort((busy[rivals], so_far[rivals]))]
    least_before = np.minimum.accumulate(np.concatenate([[np.inf], busy[rivals][:-1]]))
    return rivals[busy[rivals] < least_before * (1 - _ROUNDING)]


def optimum(step: Step, cost: Piecewise) -> list[int]:
    """The cut with the shortest iteration, by dynamic programming over prefixes. It is exact for any cost."""
    sent = np.concatenate([[0], np.cumsum(step.bytes)])
    # An entry per cut that is kept: its prefix, the cut that it extends, when it ends, and its time on the link.
    prefix, parent, finish, busy = np.zeros(1, int), np.zeros(1, int), np.zeros(1), np.zeros(1)
    for end, ready in enumerate(step.ready_s, 1):
        durations = cost.times(sent[end] - sent[:end])[prefix]
        finishes, busies = np.maximum(finish, ready) + durations, busy + durations
        kept = _unbeaten(finishes, busies, step.contention)
        prefix, parent = np.append(prefix, [end] * len(kept)), np.append(parent, kept)
        finish, busy = np.append(finish, finishes[kept]), np.append(busy, busies[kept])
    lost = (1 - step.contention) * np.maximum(finish, step.backward_s) + step.contention * busy
    cut, ends = int(np.where(prefix == len(step.bytes), lost, np.inf).argmin()), []
    while cut:
        ends.append(int(prefix[cut]))
        cut = parent[cut]
    return ends[::-1]


def sweep_caps(step: Step, cost: Piecewise) -> dict[float | None, Timeline]:
    """DDP with its default (None), and with round caps up to the first that holds the whole model."""
    count = sum(cap * MIB < step.bytes.sum() for cap in _CAPS_MB) + 1
    return {cap: simulate(step, cost, ddp_buckets(step, cap)) for cap in (None, *_CAPS_MB[:count])}


def recommend_cap(sweep: dict[float | None, Timeline]) -> float | None:
    """None to keep the default. Else the largest cap about as fast as the best, since fewer messages risk less."""
    best = min(timeline.iteration_s for timeline in sweep.values())
    if sweep[None].iteration_s <= best * (1 + WORTHWHILE):
        return None
    return max(cap for cap, each in sweep.items() if cap and each.iteration_s <= best * (1 + WORTHWHILE / 4))


def dense_schedules(step: Step, cost: Piecewise, cap_mb: float | None) -> dict[str, Timeline]:
    cuts = {
        "per_layer": per_layer(step),
        "one_bucket": [len(step.bytes)],
        "ddp_default": ddp_buckets(step),
        "ddp_recommended": ddp_buckets(step, cap_mb),
        "mg_wfbp": mg_wfbp(step, cost),
        "optimum": optimum(step, cost),
    }
    overlapped = {name: simulate(step, cost, ends) for name, ends in cuts.items()}
    return {"no_overlap": simulate(step, cost, per_layer(step), overlap=False), **overlapped}
