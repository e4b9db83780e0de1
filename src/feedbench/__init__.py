"""feedbench: find out how to keep the accelerators fed.

`open_loader`, `watch` and `Recorder` are the public API. Every other module is internal and may change in any release.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from feedbench.loading.loader import open_loader
    from feedbench.loading.recorder import Recorder
    from feedbench.loading.watch import watch

__all__ = ["Recorder", "open_loader", "watch"]

_HOMES = {
    "open_loader": "feedbench.loading.loader",
    "Recorder": "feedbench.loading.recorder",
    "watch": "feedbench.loading.watch",
}


def __getattr__(name: str) -> Any:
    # Imported on first use, so that parsing the Snakefile does not pay for torch.
    if name in _HOMES:
        return getattr(import_module(_HOMES[name]), name)
    raise AttributeError(f"module 'feedbench' has no attribute {name!r}")
