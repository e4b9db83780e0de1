"""The settings of the stages that read, summarise and apply the annotations."""

from dataclasses import dataclass
from pathlib import Path
from typing import Self

from feedbench.preparing.annotations.config import FilterConfig
from feedbench.preparing.sources.protocol import Source
from feedbench.settings import Unkeyed


@dataclass(frozen=True)
class ReadingSettings:
    path: Path
    kind: str
    columns: dict[str, str]
    """The user's own names for the fields."""
    content: str
    """A digest of what `path` holds, so that a change is noticed."""
    time_unit: str | None = None
    text_encoding: str | None = None


@dataclass(frozen=True)
class FlagLimits:
    """When a worker is flagged. `FilterConfig` explains each."""

    flag_fast_ms: float
    flag_share: float
    flag_min_records: int

    @classmethod
    def of(cls, config: FilterConfig) -> Self:
        return cls(config.flag_fast_ms, config.flag_share, config.flag_min_records)


@dataclass(frozen=True)
class WorkerSettings:
    flags: FlagLimits


@dataclass(frozen=True)
class FilterSettings:
    rules: FilterConfig
    """Only the keys that judge a record or a sample are set."""
    source: Source | None
    path: Unkeyed[Path]
    """This and `kind` are those of the annotations, which the key of the records already covers."""
    kind: Unkeyed[str]


@dataclass(frozen=True)
class SelectionSettings:
    has_paths: bool
    """Whether to write selected.txt."""
    splits: list[str]
    """Those that get a list of their own."""
