"""What the study's fresh processes start with. A job can import this module without importing torch."""

from collections.abc import Iterator
from typing import Any

from feedbench.importing import quick_imports
from feedbench.measuring.ranks import LocalRank
from feedbench.studies.network.settings import GradientSettings, MessageGrid


def time_messages(grid: MessageGrid, place: LocalRank) -> Iterator[dict[str, Any]]:
    with quick_imports():
        from feedbench.studies.network.collective_timing import time_local_rank
    yield from time_local_rank(grid, place)


def profile_model(settings: GradientSettings, place: LocalRank | None = None) -> Iterator[tuple[str, Any] | None]:
    with quick_imports():
        from feedbench.studies.network.gradients import profile, profile_side_by_side
    yield from profile_side_by_side(settings, place) if place else profile(settings)
