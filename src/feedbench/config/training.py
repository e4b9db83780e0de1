"""The keys under `training`."""

from feedbench.config.base import Section


class TrainingConfig(Section):
    """The training study."""
