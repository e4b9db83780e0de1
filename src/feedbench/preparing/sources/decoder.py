"""The one decoder that says what a source's picture is: upright, 8-bit RGB, with alpha laid on white."""

import io
import struct
import warnings
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from itertools import islice
from typing import TypeVar

import numpy as np
import pandas as pd
from PIL import Image, UnidentifiedImageError

from feedbench.preparing.sources.protocol import BrokenImageError, Entry, Source, entries_of, open_reader

T = TypeVar("T")
# Pillow also opens formats that run other programs, such as EPS.
_FORMATS = ("JPEG", "PNG", "WEBP", "BMP", "GIF", "TIFF", "PPM", "AVIF", "JPEG2000")
_ORIENTATION, _BITS_PER_SAMPLE = 0x0112, 0x0102
_TURNS = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}

# `source.max_pixels` replaces Pillow's own limit.
Image.MAX_IMAGE_PIXELS = None
warnings.filterwarnings("ignore", module=r"PIL\.")


@dataclass(frozen=True)
class Picture:
    pixels: np.ndarray
    content: bytes | np.ndarray
    """What the source holds."""
    format: str
    mode: str
    correction: str = ""
    """What Pillow's plain `convert("RGB")` would get wrong, if anything."""


def decode(content: bytes | np.ndarray, max_pixels: int) -> Picture:
    if isinstance(content, np.ndarray):
        return _from_array(content, max_pixels)
    if not content:
        raise BrokenImageError("empty file")
    try:
        Image.init()
        with Image.open(io.BytesIO(content), formats=[name for name in _FORMATS if name in Image.OPEN]) as image:
            _check_size(*image.size, max_pixels)
            image.load()  # `verify` passes a truncated JPEG.
            turn = _upright_turn(image)
            plain = image.convert("L") if _is_eight_bits_in_wide_integers(image) else image
            pixels, correction = _to_rgb(plain if turn is None else plain.transpose(turn))
            name = "JPEG" if image.format == "MPO" else str(image.format)
            return Picture(pixels, content, name, image.mode, correction if turn is None else "EXIF orientation")
    except UnidentifiedImageError:
        raise BrokenImageError("not an image in a known format") from None
    except (BrokenImageError, MemoryError):
        raise
    except Exception as error:  # Pillow's plug-ins raise many kinds.
        raise BrokenImageError(f"cannot be decoded: {error}") from None


def _upright_turn(image: Image.Image) -> Image.Transpose | None:
    """Pillow's `exif_transpose` also rewrites the other tags, and fails on a whole picture if one is malformed."""
    try:
        return _TURNS.get(image.getexif().get(_ORIENTATION, 1))
    except (SyntaxError, ValueError, struct.error):
        return None


def _is_eight_bits_in_wide_integers(image: Image.Image) -> bool:
    """What saving an int32 array of values up to 255 gives. Scaled as 16 bits, it would be black."""
    if image.mode != "I" or getattr(image, "tag_v2", {}).get(_BITS_PER_SAMPLE) != (32,):
        return False
    values = np.asarray(image)
    return bool(values.min() >= 0 and values.max() <= 255)


def _check_size(width: int, height: int, max_pixels: int) -> None:
    if width * height > max_pixels:
        raise BrokenImageError(f"{width} x {height} is past the limit of {max_pixels:,} pixels (source.max_pixels)")
    if not width * height:
        raise BrokenImageError("has no pixels")


def _to_eight_bits(values: np.ndarray) -> np.ndarray:
    if values.dtype == np.uint8:
        return values
    top = 1 if values.dtype.kind in "fb" else 65535
    if not (values.min() >= 0 and values.max() <= top):
        raise BrokenImageError(f"{values.dtype} values outside 0 to {top} have no agreed 8-bit form")
    return np.rint(values.astype(np.float32) * (255 / top)).astype(np.uint8)


def _to_rgb(image: Image.Image) -> tuple[np.ndarray, str]:
    if image.mode.startswith(("I", "F")):
        return np.repeat(_to_eight_bits(np.asarray(image))[:, :, None], 3, axis=2), "more than 8 bits"
    if image.has_transparency_data:
        layer = image.convert("RGBA")
        flat = Image.alpha_composite(Image.new("RGBA", image.size, "white"), layer).convert("RGB")
        return np.asarray(flat), "transparency" if np.asarray(layer)[:, :, 3].min() < 255 else ""
    return np.asarray(image if image.mode == "RGB" else image.convert("RGB")), ""


def _from_array(array: np.ndarray, max_pixels: int) -> Picture:
    values = array[:, :, 0] if array.ndim == 3 and array.shape[2] == 1 else array
    if values.dtype.kind not in "uifb" or not (values.ndim == 2 or (values.ndim == 3 and values.shape[2] in (3, 4))):
        raise BrokenImageError(f"an array of {array.dtype} with shape {array.shape} is not a picture")
    _check_size(values.shape[1], values.shape[0], max_pixels)
    image = Image.fromarray(np.ascontiguousarray(_to_eight_bits(values)))
    return Picture(_to_rgb(image)[0], array, "raw", image.mode)


def map_pictures(
    source: Source, rows: pd.DataFrame, use: Callable[[Entry, Picture], T], threads: int = 1
) -> Iterator[T | BrokenImageError]:
    """Decodes the rows of a listing on threads, a few at a time, and yields in order what `use` makes of each."""
    with open_reader(source) as read, ThreadPoolExecutor(threads) as pool:

        def one(entry: Entry) -> T | BrokenImageError:
            try:
                picture = decode(read(entry), source.max_pixels)
            except BrokenImageError as error:
                return error
            return use(entry, picture)

        entries = entries_of(rows)
        if threads == 1:
            yield from map(one, entries)
            return
        pending = deque(pool.submit(one, entry) for entry in islice(entries, 8 * threads))
        while pending:
            pending.extend(pool.submit(one, entry) for entry in islice(entries, 1))
            yield pending.popleft().result()
