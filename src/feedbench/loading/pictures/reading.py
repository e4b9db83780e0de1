"""A file's picture as a loader gives it, and its size, from the header where that is enough."""

import io
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass

import numpy as np
from PIL import Image

from feedbench.loading.pictures.decoder import MAX_PIXELS, decode
from feedbench.loading.pictures.formats import BrokenImageError, check_size, open_image

_PLAIN = ("JPEG", "PNG", "BMP", "GIF", "PPM", "WEBP")
# A file may keep its orientation after its pixels, in any of these.
_METADATA = (b"Exif", b"eXIf", b"EXIF", b"exif", b"adobe.xmp", b"XMP ", b"tiff:")


@contextmanager
def _as_pillow_opens(content: bytes) -> Iterator[Image.Image]:
    try:
        with Image.open(io.BytesIO(content)) as image:
            yield image
    except MemoryError:
        raise
    except Exception as error:  # The decoders raise many kinds.
        raise BrokenImageError(f"cannot be decoded: {error}") from None


@dataclass(frozen=True)
class Reading:
    """How a file becomes a picture: as in the audit, with the config's keys of these names under `source`."""

    max_pixels: int = MAX_PIXELS
    range: tuple[float, float] | None = None
    alpha: bool | None = None
    corrected: bool = True
    """False gives just what Pillow's `Image.open(file).convert("RGB")` does, which turns nothing and drops alpha."""

    def size(self, content: bytes) -> tuple[int, int]:
        """The width and the height of `pixels`. Both raise BrokenImageError."""
        if not self.corrected:
            with _as_pillow_opens(content) as image:
                # Pillow turns a TIFF file as it loads it.
                return image.size if image.format in _PLAIN else image.convert("RGB").size
        if content and not content.startswith((b"II", b"MM")) and not any(mark in content for mark in _METADATA):
            with suppress(OSError, ValueError), open_image(content) as image:  # Else decoding gives the reason.
                if image.format in _PLAIN:
                    check_size(*image.size, self.max_pixels)
                    return image.size
        height, width = self.pixels(content)[0].shape[:2]
        return width, height

    def pixels(self, content: bytes) -> tuple[np.ndarray, str]:
        """Also what was assumed about their values."""
        if not self.corrected:
            with _as_pillow_opens(content) as image:
                return np.asarray(image.convert("RGB")), ""
        picture = decode(content, self.max_pixels, self.range, self.alpha)
        return picture.pixels, picture.assumed
