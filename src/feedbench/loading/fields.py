"""What `fields` delivers beside each picture and label."""

import json
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch

from feedbench.errors import UserError, nearest
from feedbench.loading.encoding_names import parse_encoding
from feedbench.loading.stores.columns import BUILT_IN, COLUMNS, SOURCE_SIZE, read_columns
from feedbench.loading.stores.split import StoredSplit


class Fields:
    def __init__(self, split: StoredSplit, names: str | Sequence[str]) -> None:
        self._split, self.names = split, [names] if isinstance(names, str) else list(names)
        stored = [name for name in self.names if name == "crop" or name not in BUILT_IN]
        columns = read_columns(split.folder) if stored else None
        self._kept = columns.kept if columns else {}
        self._arrays: Mapping[str, np.ndarray] = {}
        for name in stored:
            if name != "crop" and name not in self._kept:
                hint = nearest(str(name), [*BUILT_IN, *self._kept])
                raise UserError(f'{split.folder}: no field "{name}"; {hint} Columns come from source.keep.')
        if columns:
            self._arrays = columns.arrays(split.folder, split.name)
        elif stored and not parse_encoding(split.description.encoding).keeps_pixels:
            raise UserError(
                f"{split.folder}: crop needs the pictures' sizes in the source, and this export has no {COLUMNS}. Run "
                "the export target again, which adds that and writes no picture again."
            )

    def of(self, positions: np.ndarray, padding: np.ndarray, boxes: np.ndarray | None) -> dict[str, Any]:
        """For a batch. `boxes` are in stored pixels, of shape (batch, 5) or (batch, views, 5)."""
        values: dict[str, Any] = {}
        for name in self.names:
            if name == "index":
                values[name] = torch.from_numpy(self._split.indices[positions])
            elif name == "path":
                values[name] = self._split.paths(positions)
            elif name == "padding":
                values[name] = torch.from_numpy(padding)
            elif name == "crop" and boxes is not None:
                values[name] = self._crops(positions, boxes)
            else:
                values[name] = self._column(name, positions)
        return values

    def _crops(self, positions: np.ndarray, boxes: np.ndarray) -> torch.Tensor | tuple[torch.Tensor, ...]:
        factors = np.ones((len(positions), 5))
        if self._arrays:
            sizes = self._arrays[SOURCE_SIZE][positions]
            factors[:, 0:4:2] = sizes[:, :1] / self._split.widths[positions, None]
            factors[:, 1:4:2] = sizes[:, 1:] / self._split.heights[positions, None]
        crops = torch.from_numpy((boxes.swapaxes(0, -2) * factors).astype(np.float32, order="C"))
        return crops if boxes.ndim == 2 else crops.unbind()

    def _column(self, name: str, positions: np.ndarray) -> Any:
        number, layout = list(self._kept).index(name), self._kept[name]
        values = self._arrays[f"values{number}"]
        if layout == "array":
            return torch.from_numpy(values[positions])
        starts, lengths = (self._arrays[f"{part}{number}"][positions].tolist() for part in ("starts", "lengths"))
        runs = zip(starts, lengths, strict=True)
        if layout == "json":
            text = values.data
            return json.loads(b"[%b]" % b",".join([text[start : start + size] for start, size in runs]))
        return [torch.from_numpy(values[start : start + size].copy()) if size >= 0 else None for start, size in runs]
