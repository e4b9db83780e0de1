"""The keys under `source`, and the names that every source knows."""

import re
from pathlib import Path
from typing import Annotated, Literal

from pydantic import AfterValidator, Field, field_validator

from feedbench.preparing.sources import storage
from feedbench.sections import InputPath, OutputPath, Section, existing, known_keys, or_url

RECORD_COLUMNS = {
    "selected": (),
    "estimateTime": ("estimated_time", "time_ms"),
    "worker_id": ("writer_id", "worker"),
    "assignment_id": ("assignment",),
}
"""The four fields of a record, each with the other names that it may have."""


def _found(path: Path) -> Path:
    for file in storage.expand(path):
        existing(Path(str(file)))
    return path


SourcePath = Annotated[OutputPath, AfterValidator(_found)]
"""A file, a folder, or a pattern for shards."""


class SourceConfig(Section):
    """How `images` is read."""

    max_pixels: int = Field(100_000_000, ge=1)
    """A picture with more pixels is quarantined."""
    root: Annotated[Path | str, or_url(InputPath)] | None = None
    """Where the paths in a table or COCO JSON start. Default: its own folder."""
    columns: dict[str, str] = Field(default_factory=dict)
    """Your names for path, image, label and split, as in {label: species}."""
    labels: list[InputPath] = Field(default_factory=list)
    """Other files with the labels or the splits: tables or lists that name the images, COCO JSON, or arrays with a row
    for each image."""
    label_pattern: str | None = None
    """A regular expression whose first group, found in an image's path, is its label, as in '(cat|dog)'."""
    splits: dict[str, list[str]] = Field(default_factory=dict)
    """Your names for train, val and test, as in {train: 0, val: [1, 2]}."""
    class_depth: int | None = Field(None, ge=-1)
    """The folder level that names the class: 1 is the top below any split, -1 the picture's own, and 0 none. Default:
    the first with several folders."""
    numbering: Literal["written", "dense", "sorted"] | None = None
    """For numeric labels: written keeps them, dense closes gaps, and sorted orders them as text. Default: sorted for
    folders, dense for COCO and for -1 and 1, else written."""
    exclude: list[str] | None = None
    """Patterns for the paths of images to leave out, as in ["*/thumbnails/*"]. Masks are left out too, unless this is
    []."""
    masks: str | None = None
    """For segmentation: the folder of the masks, a pattern such as "*_mask.png", or a table's column of paths. Each
    goes with the picture of its name."""
    mask_colours: list[list[int]] = Field(default_factory=list)
    """For masks that are painted: the colour of each class in order, as in [[0, 0, 0], [128, 64, 128]]. A fourth number
    gives a colour another value."""
    boxes: list[str] = Field(default_factory=list)
    """For detection: folders of VOC XML or YOLO text files, or COCO JSON files."""
    keep: list[str] = Field(default_factory=list)
    """Columns to carry into the export, for open_loader's `fields`."""
    range: list[float] | None = None
    """Black and white in pictures of more than 8 bits, as in [0, 4095]."""
    axes: str | None = None
    """An array's axes, as in HWCN, where N counts samples."""
    alpha: bool | None = None
    """Whether a fourth band is transparency. False drops it, as for infrared."""

    @field_validator("columns")
    @classmethod
    def _known_columns(cls, given: dict[str, str]) -> dict[str, str]:
        return known_keys(given, ("path", "image", "label", "split"))

    @field_validator("splits", mode="before")
    @classmethod
    def _known_splits(cls, given: object) -> object:
        if not isinstance(given, dict):
            return given
        known = known_keys({str(key): own for key, own in given.items()}, ("train", "val", "test"))
        return {key: list(map(str, own if isinstance(own, list) else [own])) for key, own in known.items()}

    @field_validator("keep")
    @classmethod
    def _free_names(cls, given: list[str]) -> list[str]:
        if taken := [name for name in given if name in ("index", "path", "crop", "padding")]:
            raise ValueError(f'"{taken[0]}" is a field that every export has; leave it out, or rename the column')
        return list(dict.fromkeys(given))

    @field_validator("label_pattern")
    @classmethod
    def _has_a_group(cls, given: str) -> str:
        try:
            groups = re.compile(given).groups
        except re.error as error:
            raise ValueError(f'"{given}" is no regular expression ({error})') from None
        if not groups:
            raise ValueError(f'"{given}" has no group; put parentheses around the part that is the label')
        return given

    @field_validator("range")
    @classmethod
    def _black_and_white(cls, given: list[float]) -> list[float]:
        if len(given) != 2 or given[0] == given[1]:
            raise ValueError("expected two different values, black and then white, as in [0, 4095]")
        return given

    @field_validator("axes")
    @classmethod
    def _known_axes(cls, given: str) -> str:
        axes = given.strip().upper()
        if not re.fullmatch("C?HN?W", "".join(sorted(axes))):
            raise ValueError(
                f'"{given}" is no order of axes; use H and W, and N and C if the array has them, once each'
            )
        return axes
