"""What an encoding keeps of one picture."""

import io
import math
import struct
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

import cv2
import numpy as np
import simplejpeg
from PIL import Image

from feedbench.loading.encoding_names import Coding, Encoding
from feedbench.loading.pictures.decoder import ORIENTATION_TAG, TURNED, Picture
from feedbench.loading.pictures.jpeg_damage import segments_of, tidied
from feedbench.loading.pixels.decoding import decode_picture
from feedbench.loading.pixels.yuv import YUV, to_yuv, yuv_pixels
from feedbench.loading.recipes.draws import uniform
from feedbench.loading.stores.protocol import RAW, as_array, to_raw
from feedbench.preparing.encoding.tiling import GROWTH, rewritten, tiled

_SUFFIXES = {"JPEG": "jpg", "PNG": "png", "WEBP": "webp", "BMP": "bmp"}
_MAX_JPEG_SIDE = 65500
# Two builds of libjpeg may round differently, and so does one build along rows and along columns.
_SAME_JPEG_DB = 45
_EXIF_BYTES = 36


@dataclass(frozen=True)
class EncodedPicture:
    content: bytes
    format: str
    pixels: np.ndarray
    """At the stored size, before any lossy coding."""
    lossy: bool = False
    orientation: int = 1
    """EXIF's number for the turn that is left to the loader."""

    def stored_pixels(self) -> np.ndarray:
        if self.format == YUV:
            return yuv_pixels(as_array(self.content), *self.pixels.shape[1::-1])
        return np.asarray(Image.open(io.BytesIO(self.content))) if self.lossy else self.pixels


def psnr(first: np.ndarray, second: np.ndarray) -> float:
    error = cv2.norm(first, second, cv2.NORM_L2SQR) / first.size
    return 10 * math.log10(255**2 / error) if error else math.inf


def _raw(pixels: np.ndarray, quality: int = 0) -> EncodedPicture:
    return EncodedPicture(to_raw(pixels), RAW, pixels)


def _yuv(pixels: np.ndarray, quality: int) -> EncodedPicture:
    return EncodedPicture(to_yuv(pixels), YUV, pixels, lossy=True)


def _jpeg(pixels: np.ndarray, quality: int) -> EncodedPicture:
    if max(pixels.shape) > _MAX_JPEG_SIDE:
        return _raw(pixels)
    content = simplejpeg.encode_jpeg(np.ascontiguousarray(pixels), quality, colorsubsampling="420")
    return EncodedPicture(content, "jpg", pixels, lossy=True)


_CODERS: dict[Coding, Callable[[np.ndarray, int], EncodedPicture]] = {"raw": _raw, "yuv": _yuv, "jpeg": _jpeg}


def encode(picture: Picture, encoding: Encoding, index: int, seed: int) -> EncodedPicture:
    pixels, coding = picture.pixels, encoding.kind.coding
    if coding == "file":
        return _original(picture, encoding.kind.tiled)
    if coding == "mixed":
        coding = "jpeg" if uniform(seed, 0, np.array([index]), 1)[0, 0] < encoding.jpeg_share else "raw"
    if (size := encoding.stored_size(*pixels.shape[1::-1])) != pixels.shape[1::-1]:
        pixels = cv2.resize(pixels, size, interpolation=cv2.INTER_AREA)
    made = _CODERS[coding](pixels, encoding.quality or 90)
    return replace(made, content=tiled(made.content)) if encoding.kind.tiled and made.format == "jpg" else made


def _forms_of_jpeg(content: bytes, orientation: int) -> Iterator[tuple[bytes, int]]:
    """Files with the same data, the best first, each with the turn that it still needs."""
    if orientation > 1 and 0 < len(turned := rewritten(content, orientation)) <= GROWTH * len(content):
        yield turned, 1
    yield content, orientation
    yield tidied(content), orientation
    yield rewritten(content), orientation


def _tagged(content: bytes, orientation: int) -> bytes:
    """Gives a rewritten file its EXIF orientation again, for readers that know nothing of the catalogue."""
    (first, *others), data = segments_of(content)
    if orientation == 1 or any(segment[1] == 0xE1 for segment in (first, *others)):
        return content
    tags = struct.pack(">2sHIHHHIH6x", b"MM", 42, 8, 1, ORIENTATION_TAG, 3, 1, orientation)
    return b"".join([content[:2], first, struct.pack(">HH6s", 0xFFE1, _EXIF_BYTES - 2, b"Exif"), tags, *others, data])


def _original(picture: Picture, in_tiles: bool) -> EncodedPicture:
    pixels, source = picture.pixels, picture.content
    if isinstance(source, np.ndarray) or picture.format == "PPM":
        return _raw(pixels)
    suffix = _SUFFIXES.get(picture.format)
    if suffix == "jpg" and picture.correction in ("", TURNED):
        for content, orientation in _forms_of_jpeg(source, picture.orientation):
            if _engines_agree(made := EncodedPicture(content, suffix, pixels, orientation=orientation)):
                most_bytes = GROWTH * len(source) - _EXIF_BYTES * (orientation > 1)
                return replace(made, content=_tagged(tiled(content, most_bytes) if in_tiles else content, orientation))
    elif suffix and not picture.correction and _engines_agree(made := EncodedPicture(source, suffix, pixels)):
        return made
    return EncodedPicture(cv2.imencode(".png", cv2.cvtColor(pixels, cv2.COLOR_RGB2BGR))[1].tobytes(), "png", pixels)


def _engines_agree(made: EncodedPicture) -> bool:
    height, width = made.pixels.shape[:2]
    try:
        # simplejpeg would convert CMYK, and FFCV would show noise for it.
        if made.format == "jpg" and simplejpeg.decode_jpeg_header(made.content)[2] in ("CMYK", "YCCK"):
            return False
        decoded = decode_picture(as_array(made.content), made.format.encode(), width, height, 1, made.orientation)
    except (ValueError, KeyError):
        return False
    return psnr(decoded, made.pixels) >= (_SAME_JPEG_DB if made.format == "jpg" else math.inf)
