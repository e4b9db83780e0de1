"""Normalised values as a table, so that delivering them costs one look-up for each byte, and erasing among them."""

from collections.abc import Sequence
from functools import cache

import numpy as np
import torch

from feedbench.loading.pixels.operations import NOISE_VALUES, Op, batch_operations, noise_values


def value_table(
    dtype: torch.dtype,
    mean: Sequence[float] | float | None = None,
    std: Sequence[float] | float | None = None,
    channels: int = 3,
) -> np.ndarray:
    """For each channel, what ToTensor and Normalize make of each byte, and then its mean and its deviation.

    NumPy has no bfloat16, so that comes as int16.
    """
    exact = torch.promote_types(dtype, torch.float32)
    shift, spread = (
        torch.as_tensor(default if given is None else given, dtype=exact).reshape(-1, 1).expand(channels, 1)
        for given, default in ((mean, 0), (std, 1))
    )
    table = torch.hstack([(torch.arange(256, dtype=exact).div(255) - shift) / spread, shift, spread]).to(dtype)
    return (table.view(torch.int16) if dtype == torch.bfloat16 else table).numpy()


def look_up(table: np.ndarray, pixels: np.ndarray, target: np.ndarray) -> None:
    """Both have their channels last."""
    if table.dtype == np.float32:
        # The same values, sooner. With the mean spread over a row, NumPy's inner loop is that long.
        mean, std = (np.tile(table[:, column], (pixels.shape[-2], 1)) for column in (256, 257))
        np.divide(np.divide(pixels, np.float32(255), dtype=np.float32) - mean, std, out=target)
        return
    for channel, values in enumerate(table):
        target[..., channel] = values.take(pixels[..., channel])


@cache
def _noise(device: torch.device, dtype: torch.dtype) -> torch.Tensor:
    return torch.from_numpy(noise_values()).to(device, dtype)


def erase(images: torch.Tensor, rows: np.ndarray) -> torch.Tensor:
    """Does the rows' ERASE and NOISE in place, as the kernel would, to a normalised batch on any device."""
    _, channels, height, width = images.shape

    def moved(values: np.ndarray) -> torch.Tensor:
        return torch.from_numpy(values).to(images.device, non_blocking=True)

    def within(side: int, start: np.ndarray, length: np.ndarray) -> torch.Tensor:
        return moved((np.arange(side) >= start[:, None]) & (np.arange(side) < (start + length)[:, None]))

    for op, samples, arguments in batch_operations(rows, (Op.ERASE, Op.NOISE)):
        left, top, wide, high = arguments[:, :4].T
        inside = within(height, top, high)[:, None, :, None] & within(width, left, wide)[:, None, None, :]
        if op == Op.NOISE:
            first = moved((arguments[:, 4:] % NOISE_VALUES).astype(np.int32))
            places = first + torch.arange(channels * height * width, dtype=torch.int32, device=images.device)
            values = _noise(images.device, images.dtype)[places & NOISE_VALUES - 1].view(-1, channels, height, width)
        else:
            colours = arguments[:, 4 : 4 + channels, None, None]
            values = moved(colours.astype(np.float64 if images.dtype == torch.float64 else np.float32)).to(images.dtype)
        chosen = moved(samples)
        images[chosen] = torch.where(inside, values, images[chosen])
    return images
