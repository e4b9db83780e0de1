"""Runs a row of operations through Pillow and NumPy, for where there is no kernel."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from PIL import Image, ImageEnhance, ImageFilter, ImageOps

from feedbench.loading.pixels.moving import placed, warped
from feedbench.loading.pixels.normalising import erase, look_up
from feedbench.loading.pixels.operations import GEOMETRIC, Op, Output, operations


def _turn_hue(image: Image.Image, shift: float) -> Image.Image:
    turned = [(value + int(shift * 255)) % 256 for value in range(256)]
    return image.convert("HSV").point([*turned, *range(256), *range(256)]).convert("RGB")


def _turn_hue_in_floats(pixels: np.ndarray, shift: float) -> np.ndarray:
    red, green, blue = values = np.moveaxis(pixels, -1, 0).astype(np.float32)
    most, spread = values.max(axis=0), np.ptp(values, axis=0)
    rise = np.select([red == most, green == most], [green - blue, blue - red + 2 * spread], red - green + 4 * spread)
    sixths = (rise / np.maximum(spread, 1) + 6 * shift + np.array([5, 3, 1], np.float32)[:, None, None]) % 6
    turned = most - spread * np.minimum(sixths, 4 - sixths).clip(0, 1)
    return np.moveaxis((turned * (255.999 / 255)).astype(np.uint8), 0, -1)


def _add_below(image: Image.Image, added: float, threshold: float) -> Image.Image:
    return image.point(
        [min(max(value + int(added), 0), 255) if value < threshold else value for value in range(256)] * 3
    )


def _gaussian_blur(pixels: np.ndarray, taps_x: float, taps_y: float, sigma_x: float, sigma_y: float) -> np.ndarray:
    values = pixels.astype(np.float32)
    for reach, sigma in ((int(taps_y) // 2, sigma_y), (int(taps_x) // 2, sigma_x)):
        if reach >= len(values):
            raise ValueError("it is too small for its blur")
        weights = np.exp(-0.5 * (np.arange(-reach, reach + 1) / sigma) ** 2)
        padded = np.pad(values, ((reach, reach), (0, 0), (0, 0)), "reflect")
        shares = enumerate((weights / weights.sum()).tolist())
        taps = (share * padded[tap : tap + len(values)] for tap, share in shares if share > 1e-6)
        values = sum(taps, np.zeros_like(values)).swapaxes(0, 1)
    return np.rint(values).astype(np.uint8)


def _flipped(pixels: np.ndarray, across: float, down: float) -> np.ndarray:
    return pixels[:: -1 if down else 1, :: -1 if across else 1]


def _filled(pixels: np.ndarray, left: float, top: float, width: float, height: float, *colour: float) -> np.ndarray:
    left, top, right, bottom = (max(int(edge), 0) for edge in (left, top, left + width, top + height))
    pixels = pixels.copy()
    pixels[top:bottom, left:right] = np.clip(colour, 0, 255)
    return pixels


_ON_ARRAYS: dict[Op, Callable[..., np.ndarray]] = {
    Op.PLACE: lambda pixels, *arguments: placed(pixels, arguments),
    Op.AFFINE: lambda pixels, *arguments: warped(pixels, arguments),
    Op.FLIP: _flipped,
    Op.TORCH_HUE: _turn_hue_in_floats,
    Op.GAUSSIAN_BLUR: _gaussian_blur,
    Op.CHANNELS: lambda pixels, *sources: pixels[..., list(map(int, sources))],
    Op.FILL: _filled,
}
_ON_IMAGES: dict[Op, Callable[..., Image.Image]] = {
    Op.BRIGHTNESS: lambda image, factor: ImageEnhance.Brightness(image).enhance(factor),
    Op.CONTRAST: lambda image, factor: ImageEnhance.Contrast(image).enhance(factor),
    Op.SATURATION: lambda image, factor: ImageEnhance.Color(image).enhance(factor),
    Op.SHARPNESS: lambda image, factor: ImageEnhance.Sharpness(image).enhance(factor),
    Op.HUE: _turn_hue,
    Op.GREY: lambda image: image.convert("L").convert("RGB"),
    Op.INVERT: ImageOps.invert,
    Op.POSTERIZE: lambda image, bits: ImageOps.posterize(image, int(bits)),
    Op.SOLARIZE: ImageOps.solarize,
    Op.SOLARIZE_ADD: _add_below,
    Op.AUTOCONTRAST: ImageOps.autocontrast,
    Op.EQUALIZE: ImageOps.equalize,
    Op.BOX_BLUR: lambda image, sigma: image.filter(ImageFilter.GaussianBlur(sigma)),
}


def _as_image(canvas: np.ndarray | Image.Image) -> Image.Image:
    return canvas if isinstance(canvas, Image.Image) else Image.fromarray(canvas)


def run_row(pixels: np.ndarray, row: np.ndarray, output: Output, target: np.ndarray, shrink: int = 1) -> None:
    """`pixels` are the upright picture, in RGB or grey, at one `shrink`th of its size; or its mask."""
    mask = output.mask is not None
    (_, placement), *rest = (step for step in operations(row) if not mask or step[0] in GEOMETRIC)
    if mask:
        if pixels.itemsize > target.itemsize:
            raise ValueError("its values do not fit in the mask's type")
        pixels = pixels.astype(np.uint8 if target.itemsize == 1 else np.uint16, copy=False)
    elif pixels.ndim == 2:
        pixels = np.dstack([pixels] * 3)
    canvas: Any = placed(pixels, placement, shrink)
    for op, arguments in rest:
        if op in _ON_ARRAYS:
            canvas = _ON_ARRAYS[op](np.asarray(canvas), *arguments)
        elif op in _ON_IMAGES:
            canvas = _ON_IMAGES[op](_as_image(canvas), *arguments)
    if output.channels == 1 and not mask:
        canvas = np.asarray(_as_image(canvas).convert("L"))[..., None]
    made = np.asarray(canvas)
    if made.shape[:2] != tuple(output.size):
        raise ValueError("its recipe gives it another size than the batch has")
    target = np.moveaxis(target, 0, -1) if output.planar else target
    if output.table is None:
        target[:] = made
        return
    look_up(output.table, made, target)
    if any(op >= Op.ERASE for op, _ in rest):
        values = torch.from_numpy(target).permute(2, 0, 1)[None]
        erase(values.view(torch.bfloat16) if values.dtype == torch.int16 else values, row[None])
