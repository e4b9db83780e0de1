"""The keys under `filter`."""

from typing import Literal, Self

from pydantic import Field, field_validator, model_validator

from feedbench.preparing.sources.config import RECORD_COLUMNS
from feedbench.sections import Section, known_keys


class FilterConfig(Section):
    """The rules that exclude samples."""

    enabled: bool = True
    """False still writes the index lists, but uses every image."""
    columns: dict[str, str] = Field(default_factory=dict)
    """Your names for the records' fields, as in {selected: clicked}."""
    time_unit: Literal["ms", "s"] | None = None
    """ms or s. Default: s if the column's name says so, else ms."""
    min_time_ms: float = Field(0, ge=-1)
    """A faster record fails. -1 also passes those without a time."""
    max_time_ms: float | None = Field(None, ge=0)
    """A slower record fails."""
    exclude_workers: list[str] = Field(default_factory=list)
    """Workers whose records are set aside. Quote numeric identifiers."""
    min_records_per_worker: int = Field(1, ge=1)
    """A worker with fewer is set aside."""
    vote: Literal["any", "majority"] = "any"
    """An image passes when any, or the majority, of its records do."""
    keep_unannotated: bool = False
    """Keep images without a record."""
    exclude_flagged: bool = False
    """Set aside the records of flagged workers."""
    flag_fast_ms: float = Field(100, ge=0)
    """Flags a worker who is mostly faster."""
    flag_share: float = Field(0.99, gt=0.5, le=1)
    """Flags a worker who selects, or rejects, this share."""
    flag_min_records: int = Field(20, ge=1)
    """A worker with fewer records is never flagged."""

    @field_validator("columns")
    @classmethod
    def _known_columns(cls, given: dict[str, str]) -> dict[str, str]:
        return known_keys(given, (*RECORD_COLUMNS, "path", "index", "label"))

    @field_validator("exclude_workers")
    @classmethod
    def _split_at_commas(cls, workers: list[str]) -> list[str]:
        return sorted({name.strip() for each in workers for name in each.split(",")} - {""})

    @model_validator(mode="after")
    def _ordered_times(self) -> Self:
        if self.max_time_ms is not None and self.max_time_ms < self.min_time_ms:
            raise ValueError(f"max_time_ms ({self.max_time_ms:g}) is below min_time_ms ({self.min_time_ms:g})")
        return self
