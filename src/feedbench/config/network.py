"""The keys under `network`."""

from feedbench.config.base import Section


class NetworkConfig(Section):
    """The network study."""
