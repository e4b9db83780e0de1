"""What `fields` delivers beside each picture and label."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from feedbench.errors import UserError, nearest
from feedbench.loading.engines.moving import Ragged
from feedbench.loading.samples.protocol import Samples
from feedbench.loading.samples.targets import MASK, MOVING
from feedbench.loading.stores.columns import BUILT_IN


def _as_tensors(values: Any) -> Any:
    if isinstance(values, np.ndarray):
        return torch.from_numpy(values)
    return [torch.from_numpy(each) if isinstance(each, np.ndarray) else each for each in values]


def _widened(masks: torch.Tensor) -> torch.Tensor:
    return masks.long().bitwise_and_(0xFFFF) if masks.dtype == torch.int16 else masks


class Fields:
    def __init__(self, samples: Samples, names: str | Sequence[str]) -> None:
        self._samples, self.names = samples, [names] if isinstance(names, str) else list(names)
        self.moving = tuple(name for name in self.names if name in MOVING and name not in samples.columns)
        """Those that follow the picture's geometry. A kept column of the same name wins."""
        for name in self.names:
            if name in self.moving:
                if name not in samples.moving:
                    what = "masks" if name == MASK else "boxes"
                    raise UserError(
                        f'{samples.source}: no field "{name}", since it has no {what}. Say where they are with '
                        f"source.{what} for an export, with source= for a folder, or with {what}= for open_files."
                    )
            elif name == "crop":
                samples.source_scales(np.arange(0))  # It refuses now what it could not tell later.
            elif name not in BUILT_IN and name not in samples.columns:
                hint = nearest(str(name), [*BUILT_IN, *samples.moving, *samples.columns])
                raise UserError(f'{samples.source}: no field "{name}"; {hint} Columns come from source.keep.')

    def of(
        self, positions: np.ndarray, padding: np.ndarray, boxes: np.ndarray | None, moved: Sequence[dict[str, Any]] = ()
    ) -> dict[str, Any]:
        """For a batch. `boxes` are in stored pixels, of shape (batch, 5) or (batch, views, 5).

        The fields that move come as a tuple with an entry for each view, which `delivered` finishes.
        """
        samples, values = self._samples, dict[str, Any]()
        for name in self.names:
            if name in self.moving:
                views = (view[name] for view in moved)
                values[name] = tuple(
                    Ragged(_as_tensors(each.values), each.counts) if name != MASK else each for each in views
                )
            elif name == "index":
                values[name] = torch.from_numpy(samples.indices[positions])
            elif name == "path":
                values[name] = samples.paths(positions)
            elif name == "padding":
                values[name] = torch.from_numpy(padding)
            elif name == "crop" and boxes is not None:
                values[name] = self._crops(positions, boxes)
            else:
                values[name] = _as_tensors(samples.column(name, positions))
        return values

    def delivered(self, values: dict[str, Any], as_list: bool) -> dict[str, Any]:
        """What `of` gave, once it is on its device."""
        for name in self.moving:
            views = [_widened(each) if name == MASK else list(each.values.split(each.counts)) for each in values[name]]
            values[name] = views if as_list else views[0]
        if as_list and "crop" in values:
            values["crop"] = list(values["crop"])
        return values

    def _crops(self, positions: np.ndarray, boxes: np.ndarray) -> torch.Tensor | tuple[torch.Tensor, ...]:
        factors = np.ones((len(positions), 5))
        factors[:, :4] = np.tile(self._samples.source_scales(positions), 2)
        crops = torch.from_numpy((boxes.swapaxes(0, -2) * factors).astype(np.float32, order="C"))
        return crops if boxes.ndim == 2 else crops.unbind()
