"""The keys under `layouts`."""

from feedbench.config.base import Section


class LayoutsConfig(Section):
    """The layouts study."""
