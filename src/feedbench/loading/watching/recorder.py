"""Appends rows to a training log from the user's own loop. It needs only the standard library."""

import fcntl
import json
import math
import os
from contextlib import suppress
from enum import Enum
from pathlib import Path
from typing import Any


class Recorder:
    """Writes the JSON Lines that `training.logs` reads. Any number of threads and processes can share one file.

        recorder = Recorder("steps.jsonl", network="resnet50", method="ckpt")
        recorder.record(batch_size=64, step_time=0.21, peak_memory_bytes=torch.cuda.max_memory_allocated())
        recorder.record(batch_size=512, out_of_memory=True)

    The fields given here go into every row. No file stays open, so a recorder can be pickled and needs no closing.
    """

    def __init__(self, path: str | os.PathLike[str], **fixed: Any) -> None:
        self.path = Path(path).expanduser().absolute()
        self._fixed = _plain_fields(fixed)
        self.path.parent.mkdir(parents=True, exist_ok=True)
        # A path that cannot be written should fail now, and not after the first epoch.
        self.path.open("ab").close()

    def record(self, /, **fields: Any) -> None:
        """Appends one row. A field that is also fixed replaces that value, in this row only."""
        line = json.dumps(self._fixed | _plain_fields(fields)).encode() + b"\n"
        with self.path.open("a+b") as file:
            # Appending is atomic on local disks. NFS needs the lock, and some cluster file systems have none.
            with suppress(OSError):
                fcntl.flock(file, fcntl.LOCK_EX)
            end = file.seek(0, os.SEEK_END)
            # A writer that was killed in mid-line must not spoil this row too.
            unfinished = end and os.pread(file.fileno(), 1, end - 1) != b"\n"
            file.write(b"\n" + line if unfinished else line)


def _plain_fields(fields: dict[str, Any]) -> dict[str, Any]:
    return {name: _plain(name, value) for name, value in fields.items()}


def _plain(name: str, value: Any) -> Any:
    if isinstance(value, Enum):
        value = value.value
    if hasattr(value, "tolist"):
        value = value.item() if getattr(value, "shape", None) and math.prod(value.shape) == 1 else value.tolist()
    if isinstance(value, float):
        return value if math.isfinite(value) else None
    if value is None or isinstance(value, str | int):
        return value
    if isinstance(value, list | tuple):
        return [_plain(name, each) for each in value]
    if isinstance(value, dict):
        return {str(key): _plain(name, each) for key, each in value.items()}
    if isinstance(value, os.PathLike) or type(value).__name__ in ("dtype", "device"):
        return str(value)
    raise TypeError(f'the field "{name}" is a {type(value).__name__}; record a number, a string, a boolean or None')
