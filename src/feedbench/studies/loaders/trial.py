"""What is measured (a trial), and how (a sweep)."""

from dataclasses import dataclass, field
from typing import Any

from pydantic import ConfigDict
from typing_extensions import TypedDict  # Before Python 3.12, pydantic cannot read typing's.

CANDIDATE = ["store", "encoding", "engine"]
SOURCE = "source"
IN_PLACE = "in_place"
"""The store of a candidate that reads the source's own files with our loader."""
OWN_FILES = (SOURCE, IN_PLACE)
"""The stores that are no copy."""
USER = "user"
"""The engine of a baseline that is the user's own code."""
Row = dict[str, Any]
Setting = tuple[int, int]
"""Workers and batch size."""
Number = int | float
"""Stays the type that it was when settings are read back, since 2 and 2.0 give different digests."""

# A gain this small is not worth more workers, another batch size or a less simple store.
LEAST_GAIN = 0.03
LARGER_FROM = 1.5
"""An encoding is a larger copy if its short side is this many times the delivered size."""


class Hdf5Options(TypedDict, total=False):
    """Empty for the stores that h5py does not read."""

    chunk_cache: int | None
    swmr: bool


@dataclass(frozen=True)
class Candidate:
    # An option of h5py that is missing above must be an error, or it would be measured as its default.
    __pydantic_config__ = ConfigDict(extra="forbid")

    store: str
    encoding: str
    engine: str
    options: dict[str, Any]
    """For `Settings.from_options`. One that does not reach an engine is absent, and so not in its digest."""
    hdf5: Hdf5Options
    function: str | None = field(default=None, kw_only=True)
    """For the engine `user`: the one that returns their Dataset or DataLoader."""

    @property
    def names(self) -> Row:
        return {"store": self.store, "encoding": self.encoding, "engine": self.engine}


@dataclass(frozen=True)
class Trial(Candidate):
    data: str
    """The stored dataset or, for `OWN_FILES`, the sample."""
    references: list[str]
    recipe: str | None = None
    """The output of `read_recipe`, which may hold the recipe of the user's own loader."""


@dataclass(frozen=True)
class Turn:
    """How long a warm turn lasts. It also goes on until every worker has delivered equally often."""

    seconds: Number
    prefetches: int = 0
    """The least batches, in multiples of those that the engine prepares ahead."""
    whole_epochs: bool = False
    """It is one epoch instead, as a cold turn always is."""


@dataclass(frozen=True)
class Sweep:
    settings: list[Setting]
    """The first is the usual one, which the others must beat."""
    page_cache: list[str]
    turn: Turn
    rounds: int
    most_rounds: int
    """For the settings that are still undecided after `rounds`."""
    cold_rounds: int
    verify: bool = False


def label(store: str, encoding: str, engine: str) -> str:
    return f"baseline ({engine})" if store == SOURCE else f"{store} / {encoding} / {engine}"
