"""The settings of the loader study's stages. Planning imports this module, so it stays light."""

from dataclasses import dataclass
from typing import Any

from feedbench.preparing.encoding.settings import WriteOptions
from feedbench.settings import Unkeyed
from feedbench.studies.loaders.trial import Candidate, Number, Sweep, Turn

BUSY = "busy"
"""A file beside the tables that says that other programs disturbed their timings."""


@dataclass(frozen=True)
class PlannedCandidate:
    """A candidate, with all else that shapes its rates."""

    candidate: Candidate
    libraries: list[str]
    """Those whose versions each row records."""
    code: list[str]
    """The checksums of the user's own code, so that editing it measures again, and the name of our pixel code."""
    write: WriteOptions


@dataclass(frozen=True)
class MeasureSettings:
    entry: PlannedCandidate
    sweep: Sweep
    timeout_s: Unkeyed[float]


@dataclass(frozen=True)
class RecipeSettings:
    options: dict[str, Any]
    baseline: str | None
    """The function whose Dataset holds the recipe, if the options name none."""
    code: list[str]
    size: int
    """Stands in for the size of a recipe that keeps each picture's own."""
    timeout_s: Unkeyed[float]


@dataclass(frozen=True)
class Limits:
    disk_budget: int | None = None
    min_psnr: float | None = None


@dataclass(frozen=True)
class Rounds:
    turn: Turn
    least: int
    precision: float
    """The half-width of the speed-ups' intervals at which the rounds end."""
    limit_s: Number
    """The rounds end after this time in any case. With 0 they are exactly `least`."""
    seed: int


@dataclass(frozen=True)
class FinalistRules:
    """What the finalists must cover."""

    count: int
    """How many of the fastest."""
    limits: Limits
    size: int
    """Of the delivered pictures."""
    rival_share: float = 0
    """An engine below this share of the best rate in the same encoding loses, however it is tuned."""
    every_batch_size: bool = True
    """Otherwise only the baseline and the fastest try other batch sizes than the first."""
    adds_augmentation: bool = False
    """The candidates run without the augmentation of the user's own loader, if that has one."""


@dataclass(frozen=True)
class ChoiceSettings:
    rules: FinalistRules
    memory_bytes: int
    field: list[PlannedCandidate]
    """Every candidate that can run, measured or not."""
    sweeps: dict[str, Sweep]
    """How to tune a finalist, by its engine. It is empty after a grid search, which has tuned them all."""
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
    screened: bool = True
    """False for a combination that only promises to be good."""
    leads: bool = True
    """It is the baseline or among the fastest."""


@dataclass(frozen=True)
class ConfirmSettings:
    finalists: list[Finalist]
    rounds: Rounds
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
    work: dict[str, Any]
    """The settings that shape every candidate's work, by the columns that show them."""
    demo: bool
    memory_bytes: int
