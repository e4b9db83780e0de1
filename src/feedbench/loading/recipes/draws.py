"""Random choices as a hash of the seed, the epoch, the sample, the view and the step, so no generator has a state."""

import zlib
from dataclasses import dataclass, field
from typing import Protocol

import numpy as np

CROP, FLIP = "crop", "flip across"
CROP_CHANCES = 22
"""A view's first crop and first flip have fixed places in the sequence, since users' runs must repeat them."""


def _mix(values: np.ndarray) -> np.ndarray:
    """The output function of SplitMix64 (Steele, Lea and Flood)."""
    values = values + np.uint64(0x9E3779B97F4A7C15)
    values = (values ^ (values >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    values = (values ^ (values >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return values ^ (values >> np.uint64(31))


def _place(parent: int, label: str) -> int:
    """Where a step's numbers start in a sample's sequence, far from those of any other."""
    spread = (parent + zlib.crc32(label.encode()) + 1) * 0xBF58476D1CE4E5B9 % 2**64
    return (spread ^ (spread >> 29)) * 0x94D049BB133111EB % 2**63


def sample_keys(seed: int, epoch: int, names: np.ndarray) -> np.ndarray:
    """All that a sample's draws depend on, besides the view and the step."""
    return _mix(_mix(_mix(np.array([seed], np.uint64)) + np.uint64(epoch)) + names.astype(np.uint64))


@dataclass
class Draws:
    """The random numbers of one step, for a run of samples."""

    keys: np.ndarray
    start: int = 0
    _fixed: dict[str, int] = field(default_factory=dict)
    _seen: dict[str, int] = field(default_factory=dict)

    @classmethod
    def for_view(cls, keys: np.ndarray, view: int) -> "Draws":
        first = view * (CROP_CHANCES + 1)
        return cls(keys, _place(view, "view"), {CROP: first, FLIP: first + CROP_CHANCES})

    def __len__(self) -> int:
        return len(self.keys)

    def __getitem__(self, chosen: np.ndarray | slice) -> "Draws":
        return Draws(self.keys[chosen], self.start)

    def of(self, label: str) -> "Draws":
        """Those of the next step with this label. A step with another label does not move them."""
        count = self._seen[label] = self._seen.get(label, 0) + 1
        fixed = count == 1 and label in self._fixed
        return Draws(self.keys, self._fixed[label] if fixed else _place(self.start, f"{label} {count}"))

    def bits(self, count: int) -> np.ndarray:
        return _mix(self.keys[:, None] + np.arange(self.start, self.start + count, dtype=np.uint64))

    def uniform(self, count: int) -> np.ndarray:
        """So many numbers in [0, 1) for each sample. Asking again gives the same ones."""
        return (self.bits(count) >> np.uint64(11)) / 2.0**53

    def chance(self) -> np.ndarray:
        return self.uniform(1)[:, 0]

    def normal(self, count: int) -> np.ndarray:
        """By Box and Muller's method."""
        radius, turn = np.split(self.uniform(2 * count), 2, axis=1)
        return np.asarray(np.sqrt(-2 * np.log1p(-radius)) * np.cos(2 * np.pi * turn))


def uniform(seed: int, epoch: int, names: np.ndarray, count: int) -> np.ndarray:
    """`count` numbers in [0, 1) for each name, which depend on nothing else."""
    return Draws(sample_keys(seed, epoch, names)).uniform(count)


class Amount(Protocol):
    """The distribution of a step's parameter."""

    def draw(self, draws: Draws) -> np.ndarray: ...


@dataclass(frozen=True)
class Uniform:
    low: float
    high: float

    def draw(self, draws: Draws) -> np.ndarray:
        return self.low + (self.high - self.low) * draws.chance()


@dataclass(frozen=True)
class Among:
    """Each is equally likely."""

    values: tuple[float, ...]

    def draw(self, draws: Draws) -> np.ndarray:
        if len(self.values) == 1:
            return np.full(len(draws), self.values[0])
        return np.array(self.values)[(draws.chance() * len(self.values)).astype(np.intp)]


def always(value: float) -> Among:
    return Among((value,))
