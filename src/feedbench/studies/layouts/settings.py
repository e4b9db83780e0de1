"""The settings of the study's stages. Those of `write_layout` are a `FileForm`, and `rank_layouts` has none."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from feedbench.settings import Unkeyed
from feedbench.studies.layouts.choices import Pattern


@dataclass(frozen=True)
class ArraySettings:
    paths: Unkeyed[list[Path]]
    content: list[tuple[Path, str]]
    """Each file that is read, with its fingerprint."""
    count: int
    seed: int


@dataclass(frozen=True)
class ThumbnailSettings:
    count: int
    side: int
    seed: int


@dataclass(frozen=True)
class InspectSettings:
    path: Path
    content: str
    """The file's fingerprint."""


@dataclass(frozen=True)
class ReadSettings:
    library: str
    path: Path | None
    """The user's own file, or None for one that the study wrote."""
    patterns: Sequence[Pattern]
    page_cache: Sequence[str]
    repeats: int
    seconds: float
    seed: int
    chunk_cache: int | None
    most_repeats: int
    """For the patterns that may yet turn out to be the fastest."""
