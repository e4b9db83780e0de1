"""The keys under `filter`."""

from typing import Literal, Self

from pydantic import Field, field_validator, model_validator

from feedbench.preparing.sources.config import RECORD_COLUMNS
from feedbench.sections import Section, known_keys


class FilterConfig(Section):
    """The rules that exclude samples."""

    enabled: bool = True
    """False still writes the annotation tables and index lists, but benchmarks and exports every image."""
    columns: dict[str, str] = Field(default_factory=dict)
    """Your names for selected, estimateTime, worker_id, assignment_id, path, index or (in an FFCV file) label in the
    annotations, as in {selected: clicked}."""
    time_unit: Literal["ms", "s"] | None = None
    """The unit of the annotations' times: ms or s. The keys here are in ms either way. Default: s if the column's name
    says so, as WorkTimeInSeconds does, and else ms."""
    min_time_ms: float = Field(0, ge=-1)
    """A record with a shorter time fails. A missing time counts as -1, so -1 lets those pass."""
    max_time_ms: float | None = Field(None, ge=0)
    """A record with a longer time fails. Default: no limit."""
    exclude_workers: list[str] = Field(default_factory=list)
    """Workers whose records are set aside. Put quotes around an identifier that looks like a number."""
    min_records_per_worker: int = Field(1, ge=1)
    """The records of a worker who has fewer are set aside."""
    vote: Literal["any", "majority"] = "any"
    """An image with several records passes when any of them does, or when more than half do (majority)."""
    keep_unannotated: bool = False
    """True keeps an image that has no record. A split without a single record is always kept."""
    exclude_flagged: bool = False
    """True sets aside the records of the workers that tables/workers.csv flags."""
    flag_fast_ms: float = Field(100, ge=0)
    """A worker is flagged when more than half of their times are shorter."""
    flag_share: float = Field(0.99, gt=0.5, le=1)
    """A worker is flagged who selects, or who rejects, at least this share of their images."""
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
