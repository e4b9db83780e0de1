"""The keys under `source`, and the names that every source knows."""

from pydantic import Field, field_validator

from feedbench.sections import InputPath, Section, known_keys

SPLITS = ("train", "val", "valid", "validation", "test")
RECORD_COLUMNS = {
    "selected": (),
    "estimateTime": ("estimated_time", "time_ms"),
    "worker_id": ("writer_id", "worker"),
    "assignment_id": ("assignment",),
}
"""The four fields of a record, each with the other names that it may have."""


class SourceConfig(Section):
    """How `images` is read."""

    max_pixels: int = Field(100_000_000, ge=1)
    """A picture with more pixels is quarantined before it is decoded."""
    root: InputPath | None = None
    """For a table of paths: the folder at which they start. Default: the table's own folder."""
    columns: dict[str, str] = Field(default_factory=dict)
    """Your names for a table's columns (path, label, split), or for the FFCV fields or HDF5 arrays (image, label), as
    in {label: species}. Default: found by their usual names and types."""

    @field_validator("columns")
    @classmethod
    def _known_columns(cls, given: dict[str, str]) -> dict[str, str]:
        return known_keys(given, ("path", "image", "label", "split"))
