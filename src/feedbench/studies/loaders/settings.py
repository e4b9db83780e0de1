"""The settings of the loader study's stages. Planning imports this module, so it stays light."""

from dataclasses import dataclass
from typing import Literal

from feedbench.settings import Unkeyed
from feedbench.studies.loaders.trial import Candidate, Number, Sweep


@dataclass(frozen=True)
class MeasureSettings:
    stage: Literal["screen", "tune"]
    candidate: Candidate
    sweep: Sweep
    libraries: list[str]
    """Those whose versions each row records."""
    transform: list[str]
    """The checksums of the code of the user's transform, so that editing it measures again."""
    timeout_s: Unkeyed[float]


@dataclass(frozen=True)
class Limits:
    disk_budget: int | None = None
    min_psnr: float | None = None


@dataclass(frozen=True)
class Rounds:
    rounds: int
    seconds: Number
    whole_epochs: bool
    prefetches: int
    seed: int


@dataclass(frozen=True)
class ChoiceSettings:
    count: int
    limits: Limits
    memory_bytes: int
    sweeps: dict[str, Sweep]
    """How to tune a finalist, by its engine."""
    confirm: Rounds
    timeout_s: float
    """It is in the digest, since the tasks that the checkpoint adds get a new limit only if it runs again."""


@dataclass(frozen=True)
class Finalist:
    store: str
    encoding: str
    engine: str
    page_cache: str
    """The one whose rates decide for it."""


@dataclass(frozen=True)
class ConfirmSettings(Rounds):
    page_cache: list[str]
    """One for each finalist."""
    timeout_s: Unkeyed[float]


@dataclass(frozen=True)
class Unmeasured:
    """The row of a candidate that cannot run here."""

    store: str
    encoding: str
    engine: str
    status: str
    stage: str = "screen"


@dataclass(frozen=True)
class TableSettings:
    missing: list[Unmeasured]
    page_cache: list[str]
    pipeline: str
    demo: bool
    memory_bytes: int
