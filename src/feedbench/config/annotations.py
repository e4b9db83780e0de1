"""The keys that say how tables are read and which samples are excluded."""

from feedbench.config.base import Section


class FilterConfig(Section):
    """The rules that exclude samples."""


class SourceConfig(Section):
    """How `images` is read."""

    max_pixels: int = 100_000_000
    """A picture with more pixels is quarantined before it is decoded."""
