"""What the report is made from, beside the files of the view."""

from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class Section:
    findings: list[str]
    figures: dict[str, str]
    """The caption of each, by its path in the view."""
    tables: dict[str, str]


@dataclass(frozen=True)
class Contents:
    sections: dict[str, Section]
    """By target."""
    warnings: list[str]
    doubts: list[str]
    """The warnings that undermine the answer."""
    demo: bool
    site: dict[str, Any]
    versions: dict[str, str | None]
    config: dict[str, Any]
    """The keys that differ from their default."""
