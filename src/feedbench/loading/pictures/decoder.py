"""Says what a source's picture is: upright, 8-bit RGB, with alpha laid on white."""

import struct
from dataclasses import dataclass, replace

import numpy as np
from PIL import Image

from feedbench.errors import UserError
from feedbench.loading.pictures.formats import BrokenImageError, check_size, library_for, open_image
from feedbench.loading.pictures.jpeg_damage import refuse_damage
from feedbench.loading.pictures.values import Meaning, Rgb, bands_to_rgb, depth_used, on_white
from feedbench.loading.pixels.decoding import upright

MAX_PIXELS = 100_000_000
TURNED = "EXIF orientation"
ORIENTATION_TAG = 0x0112
_TIFF = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
_PNG_DEPTH_AT = 24
_MODES = {1: "L", 2: "LA", 3: "RGB", 4: "RGBA"}


@dataclass(frozen=True)
class Picture:
    pixels: np.ndarray
    content: bytes | np.ndarray
    """What the source holds."""
    format: str
    mode: str
    correction: str = ""
    """What Pillow's plain `convert("RGB")` would get wrong, if anything."""
    assumed: str = ""
    """What was assumed about its values, for `pixel_warnings`."""
    orientation: int = 1
    """EXIF's number for the turn that made it upright."""
    mask: np.ndarray | None = None
    """Its mask's values, upright and of its size, if the source has masks."""


def decode(
    content: bytes | np.ndarray,
    max_pixels: int = MAX_PIXELS,
    value_range: tuple[float, float] | None = None,
    alpha: bool | None = None,
) -> Picture:
    """The last two arguments are source.range and source.alpha."""
    meaning = Meaning(value_range, alpha)
    if isinstance(content, np.ndarray):
        return _from_array(content, max_pixels, meaning)
    if not content:
        raise BrokenImageError("empty file")
    is_tiff = content.startswith(_TIFF)
    try:
        tiff = is_tiff and _from_tiff(content, max_pixels, meaning)
        return tiff or _from_pillow(content, max_pixels, meaning)
    except (BrokenImageError, MemoryError, UserError):
        raise
    except Exception as error:  # The decoders raise many kinds.
        raise BrokenImageError(f"{'this TIFF file ' * is_tiff}cannot be decoded: {error}") from None


def _upright(rgb: Rgb, orientation: int, content: bytes, name: str, mode: str) -> Picture:
    orientation = orientation if orientation in range(1, 9) else 1
    correction = rgb.correction or (TURNED if orientation > 1 else "")
    pixels = upright(rgb.pixels, orientation) if orientation > 1 else rgb.pixels
    return Picture(pixels, content, name, mode, correction, "; ".join(rgb.assumed), orientation)


def _from_tiff(content: bytes, max_pixels: int, meaning: Meaning) -> Picture | None:
    tiff = library_for("a TIFF file", "feedbench.loading.pictures.tiff", "tifffile imagecodecs")
    if not (found := tiff.read_tiff(content, max_pixels, meaning)):
        return None
    rgb, values, orientation = found
    deep_grey = "F" if values.dtype.kind == "f" else "I;16" if values.dtype == np.uint16 else "I"
    return _upright(rgb, orientation, content, "TIFF", _MODES[values.shape[2]] if values.shape[2] > 1 else deep_grey)


def _from_pillow(content: bytes, max_pixels: int, meaning: Meaning) -> Picture:
    with open_image(content) as image:
        check_size(*image.size, max_pixels)
        image.load()  # `verify` passes a truncated JPEG.
        name = "JPEG" if image.format == "MPO" else str(image.format)
        if name == "JPEG":
            refuse_damage(content)
        if image.mode.startswith(("I", "F")):
            # Pillow holds a 16-bit PGM in 32 bits.
            values = np.asarray(image, np.uint16 if image.mode == "I" and name == "PPM" else None)
            rgb = bands_to_rgb(values[:, :, None], meaning)
        elif name == "PNG" and content[_PNG_DEPTH_AT] == 16:
            rgb = _deep_colours(image, content, meaning)
        else:
            rgb = _plain_colours(image, meaning.alpha)
        return _upright(rgb, _orientation(image), content, name, image.mode)


def _orientation(image: Image.Image) -> int:
    """Pillow's `exif_transpose` also rewrites the other tags, and fails on a whole picture if one is malformed."""
    try:
        return int(image.getexif().get(ORIENTATION_TAG, 1))
    except (SyntaxError, TypeError, ValueError, struct.error):
        return 1


def _plain_colours(image: Image.Image, alpha: bool | None) -> Rgb:
    if image.has_transparency_data and not (alpha is False and "A" in image.getbands()):
        return on_white(image.convert("RGBA"), alpha)
    return Rgb(np.asarray(image if image.mode == "RGB" else image.convert("RGB")))


def _deep_colours(image: Image.Image, content: bytes, meaning: Meaning) -> Rgb:
    """Of a colour PNG of 16 bits, Pillow keeps only the upper 8, which is too few for another range."""
    if meaning.value_range:
        return bands_to_rgb(library_for("a PNG file of 16 bits", "imagecodecs").png_decode(content), meaning)
    rgb = _plain_colours(image, meaning.alpha)
    return replace(rgb, assumed=(*rgb.assumed, depth_used(np.asarray(image)[:, :, :3])))


def _from_array(array: np.ndarray, max_pixels: int, meaning: Meaning) -> Picture:
    values = array[:, :, None] if array.ndim == 2 else array
    if values.dtype.kind not in "uifb" or values.ndim != 3 or values.shape[2] not in (1, 3, 4):
        raise BrokenImageError(f"an array of {array.dtype} with shape {array.shape} is not a picture")
    check_size(values.shape[1], values.shape[0], max_pixels)
    rgb = bands_to_rgb(values, meaning)
    return Picture(rgb.pixels, array, "raw", _MODES[values.shape[2]], assumed="; ".join(rgb.assumed))
