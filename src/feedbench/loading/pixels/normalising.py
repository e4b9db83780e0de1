"""Normalised values as a table, so that delivering them costs one look-up for each byte, and erasing among them."""

from collections.abc import Iterator, Sequence
from functools import cache

import numpy as np
import torch

from feedbench.loading.pixels.operations import ARGUMENTS, NOISE_VALUES, Op, noise_values

_LENGTHS = np.array([1, *(1 + len(ARGUMENTS[op]) for op in Op)])


def value_table(
    dtype: torch.dtype,
    mean: Sequence[float] | float | None = None,
    std: Sequence[float] | float | None = None,
    channels: int = 3,
) -> np.ndarray:
    """What ToTensor and Normalize make of each byte in each channel. NumPy has no bfloat16, so that comes as int16."""
    exact = torch.promote_types(dtype, torch.float32)
    shift, spread = (
        torch.as_tensor(default if given is None else given, dtype=exact).reshape(-1, 1)
        for given, default in ((mean, 0), (std, 1))
    )
    table = ((torch.arange(256, dtype=exact).div(255).expand(channels, 256) - shift) / spread).to(dtype).contiguous()
    return (table.view(torch.int16) if dtype == torch.bfloat16 else table).numpy()


def look_up(table: np.ndarray, pixels: np.ndarray, target: np.ndarray) -> None:
    """Both have their channels last."""
    for channel, values in enumerate(table):
        target[..., channel] = values.take(pixels[..., channel])


@cache
def _noise(device: torch.device, dtype: torch.dtype) -> torch.Tensor:
    return torch.from_numpy(noise_values()).to(device, dtype)


def _erasures(rows: np.ndarray) -> Iterator[tuple[Op, np.ndarray, np.ndarray]]:
    """Walks through all rows at once. Yields ERASE or NOISE, the samples that have reached it, and their arguments."""
    length = rows.shape[1]
    next_code = np.minimum.accumulate(np.where(rows, np.arange(length), length)[:, ::-1], axis=1)[:, ::-1]
    next_code = np.pad(next_code, ((0, 0), (0, 1)), constant_values=length)
    samples, at = np.arange(len(rows)), next_code[:, 0]
    while (going := at < length).any():
        samples, at = samples[going], at[going]
        codes = rows[samples, at].astype(int)
        for op in (Op.ERASE, Op.NOISE):
            if (met := codes == op).any():
                yield op, samples[met], rows[samples[met, None], at[met, None] + np.arange(1, _LENGTHS[op])]
        at = next_code[samples, at + _LENGTHS[codes]]


def erase(images: torch.Tensor, rows: np.ndarray) -> torch.Tensor:
    """Does the rows' ERASE and NOISE in place, as the kernel would, to a normalised batch on any device."""
    _, channels, height, width = images.shape

    def moved(values: np.ndarray) -> torch.Tensor:
        return torch.from_numpy(values).to(images.device, non_blocking=True)

    def within(side: int, start: np.ndarray, length: np.ndarray) -> torch.Tensor:
        return moved((np.arange(side) >= start[:, None]) & (np.arange(side) < (start + length)[:, None]))

    for op, samples, arguments in _erasures(rows):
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
