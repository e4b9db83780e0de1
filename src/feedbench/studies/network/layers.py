"""A table of gradient tensors, from the profile or from the user, as a training step."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from feedbench.errors import UserError
from feedbench.fitting.schedules import Step
from feedbench.studies.network.logs import Warn
from feedbench.studies.network.quantities import check_size_and_version, counts_in, seconds_in, time_columns
from feedbench.tables.user import UserTable, read_user_table

MAX_TENSORS = 20_000
LAYER_COLUMNS = [
    *("name", "parameters", "bytes", "ready_s", "copy_s"),
    *("forward_s", "backward_end_s", "update_s", "buffer_bytes", "buffer_types"),
]
_COLUMNS: dict[str, list[str]] = {
    "name": ["layer", "tensor"],
    "parameters": ["params", "numel", "elements", "values"],
    "bytes": ["size_bytes", "size_b", "gradient_bytes"],
    "buffer_bytes": [],
    "buffer_types": [],
    "format_version": [],
    **time_columns("backward", "backward_time"),
    **time_columns("ready", "ready_time"),
    **time_columns("forward", "forward_time"),
    **time_columns("backward_end"),
    **time_columns("update"),
    **time_columns("copy"),
}
_FLOAT_BYTES = 4


@dataclass(frozen=True)
class Layers:
    names: list[str]
    alone: Step
    """On one rank, without DDP."""
    step: Step
    """With DDP's copies into and out of its buckets."""
    broadcasts: tuple[float, ...] = ()
    """The bytes of the messages in which DDP sends the model's buffers before each forward pass, one per data type."""


def _whole_step(table: UserTable, name: str, per_layer: bool) -> float | None:
    """A time of the whole step, which stands in every row. Beside per-layer backward times it is per layer too."""
    seconds = seconds_in(table, name)
    if seconds is None:
        return None
    if not per_layer and np.ptp(seconds):
        raise UserError(
            f"{table.place(int(np.argmax(seconds != seconds[0])))}: beside ready_s, {name}_s is the time of the whole "
            "step; give the same value in every row."
        )
    return float(seconds.sum() if per_layer else seconds[0])


def read_layers(path: Path, forward_s: float | None, warn: Warn, encoding: str | None = None) -> Layers:
    """With `ready_s` the rows may be in any order. With `backward_s` they run from the first layer to the last."""
    table = read_user_table(path, _COLUMNS, encoding=encoding)
    for warning in table.warnings:
        warn(warning)
    check_size_and_version(table, MAX_TENSORS)
    if "bytes" not in table and "parameters" not in table:
        raise UserError(f'{path}: no column gives the size of each gradient; name it "bytes" or "parameters".')
    if "name" in table:
        totals = table.text("name").str.fullmatch(r"(grand |sub)?totals?:?|sum", case=False).to_numpy(bool)
        table.refuse("name", totals, "a row of totals would count as a layer, so remove it")
    given = {name: counts_in(table, name, 0, 1e13) for name in ("bytes", "parameters") if name in table}
    sizes = given["bytes"] if "bytes" in given else given["parameters"] * _FLOAT_BYTES
    values = np.where(sizes > 0, np.maximum(given.get("parameters", sizes // _FLOAT_BYTES), 1), 0)
    ready_s, own_s = seconds_in(table, "ready"), None
    if ready_s is None:
        if (own_s := seconds_in(table, "backward")) is None:
            raise UserError(f'{path}: no column gives the times with their unit; name it "backward_s" or "ready_s".')
        ready_s = np.cumsum(own_s[::-1])[::-1]
    if not sizes.any() or not ready_s.any():
        raise UserError(f"{path}: every {'time' if sizes.any() else 'size'} is 0; expected a row per gradient tensor.")
    # Of tensors that are ready together, the later layer's comes first, unless the rows already ascend.
    rows = np.arange(len(table))
    order = np.lexsort((rows if own_s is None and (np.diff(ready_s) >= 0).all() else -rows, ready_s))
    backward_s = max(_whole_step(table, "backward_end", per_layer=False) or 0, float(ready_s.max()))
    if forward_s is None:
        forward_s = _whole_step(table, "forward", own_s is not None)
    if forward_s is None:
        forward_s = backward_s / 2
        warn(f"{path} gives no forward time, so half the backward pass is assumed; set network.forward_s.")
    update_s = _whole_step(table, "update", own_s is not None) or 0.0
    alone = Step(sizes[order], values[order], ready_s[order], backward_s, forward_s, update_s)
    names = table.text("name").tolist() if "name" in table else [f"{table.unit} {line}" for line in table.lines]
    copy_s = seconds_in(table, "copy")
    step = alone if copy_s is None else alone.with_copies(copy_s[order])
    buffer_bytes = int(counts_in(table, "buffer_bytes", 0, 1e13, default=0).max())
    types = int(counts_in(table, "buffer_types", 0, 32, default=1).max())
    return Layers([names[row] for row in order], alone, step, tuple(buffer_bytes / types for _ in range(types)))
