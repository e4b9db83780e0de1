"""Turns stored values of any depth, in one to four bands, into 8-bit RGB, and notes what had to be assumed."""

from dataclasses import dataclass

import numpy as np
from PIL import Image

from feedbench.loading.pictures.formats import BrokenImageError

DEEP, TRANSPARENT = "more than 8 bits", "transparency"
PLANES, INVERTED, PACKED = "16-bit planes", "white is zero", "12 bits"

ALPHA, FLOATS, ORDER = "alpha", "floats to 255", "band order"
DEPTHS = (8, 10, 12, 14, 16)
# Resampling pushes shares of white a little past 1.
_LARGEST_SHARE = 2


@dataclass(frozen=True)
class Meaning:
    """What the values stand for, as far as the user or the file says."""

    value_range: tuple[float, float] | None = None
    """Black and white."""
    alpha: bool | None = None
    """Whether a band beside the colours is transparency."""


@dataclass(frozen=True)
class Rgb:
    pixels: np.ndarray
    correction: str = ""
    assumed: tuple[str, ...] = ()
    """What neither the user nor the file settled. `pixel_warnings` puts it into words."""


def depth_used(pixels: np.ndarray) -> str:
    """For 8-bit pixels that were scaled down from 16 bits: how many of those the brightest needs."""
    brightest = int(pixels.max())
    return f"{next(bits for bits in DEPTHS if brightest <= 2 ** (bits - 8))} of 16 bits"


def band_order(rgb: Rgb) -> Rgb:
    """Notes that the file does not say which band is which colour."""
    return Rgb(rgb.pixels, rgb.correction, (*rgb.assumed, ORDER))


def _white_of(values: np.ndarray) -> int:
    low, high = values.min(), values.max()
    if values.dtype.kind in "fb":
        if low >= 0 and high <= 1:
            return 1
        if low >= 0 and _LARGEST_SHARE < high < 255.5:
            return 255
    elif low >= 0 and high <= 65535:
        return 65535 if high > 255 or values.dtype.itemsize == 2 else 255
    raise BrokenImageError(
        f"{values.dtype} values from {low:.4g} to {high:.4g} have no agreed black and white (source.range gives them)"
    )


def to_eight_bits(values: np.ndarray, value_range: tuple[float, float] | None) -> Rgb:
    """The bands stay as they are. Values outside a given range become black or white."""
    if values.dtype == np.uint8 and not value_range:
        return Rgb(values)
    if values.dtype.kind == "f" and np.isnan(values).any():
        raise BrokenImageError("some of its values are not numbers (NaN)")
    black, white = value_range or (0, _white_of(values))
    scaled = (values.astype(np.float32) - black) * (255 / (white - black))
    pixels = np.rint(scaled.clip(0, 255, out=scaled)).astype(np.uint8)
    if value_range:
        return Rgb(pixels, DEEP)
    floats = (FLOATS,) if values.dtype.kind == "f" and white == 255 else ()
    return Rgb(pixels, DEEP, (depth_used(pixels),) if white == 65535 else floats)


def on_white(layer: Image.Image, alpha: bool | None) -> Rgb:
    """`layer` is RGBA. Real transparency is mostly all or nothing, and a band such as infrared is not."""
    flat = Image.alpha_composite(Image.new("RGBA", layer.size, "white"), layer).convert("RGB")
    counts = layer.getchannel("A").histogram()
    doubtful = alpha is None and counts[0] + counts[255] < sum(counts) / 2
    return Rgb(np.asarray(flat), TRANSPARENT if counts[255] < sum(counts) else "", (ALPHA,) * doubtful)


def bands_to_rgb(values: np.ndarray, meaning: Meaning, inverted: bool = False, premultiplied: bool = False) -> Rgb:
    """`values` has the shape (height, width, bands): grey or RGB, and then perhaps one band more."""
    colours = 3 if values.shape[2] >= 3 else 1
    rgb = to_eight_bits(values[:, :, :colours], meaning.value_range)
    pixels = 255 - rgb.pixels if inverted else rgb.pixels
    pixels = np.ascontiguousarray(pixels if colours == 3 else pixels.repeat(3, axis=2))
    if values.shape[2] == colours or meaning.alpha is False:
        return Rgb(pixels, rgb.correction, rgb.assumed)
    bands = np.dstack([pixels, to_eight_bits(values[:, :, colours], None).pixels])
    layer = Image.frombytes("RGBa" if premultiplied else "RGBA", bands.shape[1::-1], bands.tobytes())
    flat = on_white(layer.convert("RGBA"), meaning.alpha)
    return Rgb(flat.pixels, flat.correction or rgb.correction, rgb.assumed + flat.assumed)
