"""What the study's fresh process starts with. The job can import this module without importing torch."""

from collections.abc import Iterator
from typing import Any

from feedbench.importing import quick_imports
from feedbench.studies.training.settings import ProfileSettings


def run_sweep(settings: ProfileSettings) -> Iterator[dict[str, Any] | None]:
    with quick_imports():
        from feedbench.studies.training.sweep import sweep
    yield from sweep(settings)
