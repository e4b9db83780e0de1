"""What measures and logs the user's own loop. It imports neither torch nor anything heavier."""

from feedbench.loading.watching.recorder import Recorder
from feedbench.loading.watching.wrapper import watch

__all__ = ["Recorder", "watch"]
