"""feedbench: find out how to keep the accelerators fed.

`speed_up`, `open_loader`, `open_dataset`, `open_files`, `watch` and `Recorder` are the public API. Every other module
is internal and may change in any release.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from feedbench.loading.dataset import open_dataset
    from feedbench.loading.file_lists import open_files
    from feedbench.loading.opening import open_loader
    from feedbench.loading.speeding import speed_up
    from feedbench.loading.watching import Recorder, watch

__all__ = ["Recorder", "open_dataset", "open_files", "open_loader", "speed_up", "watch"]

_HOMES = {
    "open_dataset": "feedbench.loading.dataset",
    "open_files": "feedbench.loading.file_lists",
    "open_loader": "feedbench.loading.opening",
    "speed_up": "feedbench.loading.speeding",
    "Recorder": "feedbench.loading.watching",
    "watch": "feedbench.loading.watching",
}


def __getattr__(name: str) -> Any:
    # Imported on first use, so that parsing the Snakefile does not pay for torch.
    if name in _HOMES:
        return getattr(import_module(_HOMES[name]), name)
    raise AttributeError(f"module 'feedbench' has no attribute {name!r}")
