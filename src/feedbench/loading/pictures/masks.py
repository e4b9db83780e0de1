"""A mask file's values, as they are: a palette's indices, or grey values of 8 or 16 bits."""

from collections.abc import Mapping, Sequence

import numpy as np
from PIL import Image

from feedbench.errors import UserError
from feedbench.loading.pictures.decoder import MAX_PIXELS, ORIENTATION_TAG
from feedbench.loading.pictures.formats import BrokenImageError, check_size, open_image
from feedbench.loading.pixels.decoding import upright

Colours = Mapping[tuple[int, int, int], int]


class PaintedMaskError(BrokenImageError):
    """Its colours have not been given values."""


def colours_of(listed: Sequence[Sequence[int]]) -> Colours | None:
    """From `source.mask_colours`, in which a colour's value is its place, or else its fourth number."""
    colours: dict[tuple[int, int, int], int] = {}
    for place, each in enumerate(listed):
        sound = isinstance(each, Sequence) and len(each) in (3, 4) and all(isinstance(own, int) for own in each)
        if not sound or min(each) < 0 or max(each[:3]) > 255 or max(each) > 65535:
            raise UserError(f"source.mask_colours: {each!r} is not a red, a green and a blue, and perhaps a value.")
        if (colour := (each[0], each[1], each[2])) in colours:
            raise UserError(f"source.mask_colours: {list(colour)} is given twice.")
        colours[colour] = each[3] if len(each) == 4 else place
    return colours or None


def _mapped(rgb: np.ndarray, colours: Colours | None) -> np.ndarray:
    if not colours:
        if (rgb == rgb[..., :1]).all():
            return rgb[..., 0]
        raise PaintedMaskError(
            "is painted in colours, which are no class numbers; save it as a palette or a grey PNG file, or list them "
            "in source.mask_colours"
        )
    weights = np.array([1 << 16, 1 << 8, 1])
    known, codes = np.array(sorted(colours)) @ weights, rgb @ weights
    places = np.minimum(known.searchsorted(codes), len(known) - 1)
    if (unknown := known[places] != codes).any():
        raise BrokenImageError(f"has the colour {tuple(rgb[unknown][0].tolist())}, which source.mask_colours lacks")
    return np.asarray(np.array([colours[each] for each in sorted(colours)])[places])


def _values(image: Image.Image, colours: Colours | None) -> np.ndarray:
    if image.format == "JPEG":
        raise BrokenImageError("is a JPEG file, which changes a mask's values; save it as a PNG file")
    if image.mode in ("RGB", "RGBA") or (colours and not image.mode.startswith("I")):
        return _mapped(np.asarray(image.convert("RGB")), colours)
    if image.mode not in ("1", "L", "P", "LA", "PA") and not image.mode.startswith("I"):
        raise BrokenImageError(f"has the mode {image.mode}; save it as a palette or a grey PNG file")
    values = np.asarray(image.getchannel(0) if image.mode.endswith("A") else image)
    return values != 0 if image.mode == "1" else values


def mask_values(content: bytes, colours: Colours | None = None, max_pixels: int = MAX_PIXELS) -> np.ndarray:
    """Rows and columns of uint8 or uint16, turned as the file's own EXIF says. Raises BrokenImageError."""
    try:
        with open_image(content) as image:
            check_size(*image.size, max_pixels)
            # Pillow spreads a PNG file's grey values of two or four bits over the range of a byte.
            packed = image.format == "PNG" and image.mode == "L" and content[24] < 8 and not colours
            values = _values(image, colours)
            values = values // (255 // (2 ** content[24] - 1)) if packed else values
            orientation = image.getexif().get(ORIENTATION_TAG, 1) if "exif" in image.info else 1
    except (BrokenImageError, MemoryError):
        raise
    except Exception as error:  # The decoders raise many kinds.
        raise BrokenImageError(f"cannot be decoded: {error}") from None
    if values.dtype != np.uint8:
        least, most = int(values.min()), int(values.max())
        if least < 0 or most > 65535:
            raise BrokenImageError(f"has values from {least} to {most}; a mask's must be from 0 to 65,535")
        values = values.astype(np.uint16 if most > 255 else np.uint8)
    return upright(values, orientation if orientation in range(1, 9) else 1)


def fitted(values: np.ndarray, size: tuple[int, int], orientation: int = 1) -> np.ndarray:
    """For a picture of this upright width and height. A mask that fits it only as it is stored is turned with it."""
    if values.shape == size[::-1]:
        return values
    if orientation >= 5 and values.shape == size:
        return upright(values, orientation)
    raise BrokenImageError(f"is {values.shape[1]} x {values.shape[0]}, but its picture is {size[0]} x {size[1]}")
