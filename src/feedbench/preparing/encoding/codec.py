"""What an encoding keeps of one picture."""

import io
import math
from dataclasses import dataclass, replace

import cv2
import numpy as np
import simplejpeg
from PIL import Image

from feedbench.loading.encoding_names import Encoding
from feedbench.loading.pictures.decoder import Picture
from feedbench.loading.pixels.crops import uniform
from feedbench.loading.pixels.decoding import decode_picture
from feedbench.loading.pixels.tiling import tiled
from feedbench.loading.pixels.yuv import YUV, to_yuv, yuv_pixels
from feedbench.loading.stores.protocol import RAW, as_array, to_raw

_SUFFIXES = {"JPEG": "jpg", "PNG": "png", "WEBP": "webp", "BMP": "bmp"}
_MAX_JPEG_SIDE = 65500
# Two builds of libjpeg may round differently.
_SAME_JPEG_DB = 50


@dataclass(frozen=True)
class EncodedPicture:
    content: bytes
    format: str
    pixels: np.ndarray
    """At the stored size, before any lossy coding."""
    lossy: bool = False

    def stored_pixels(self) -> np.ndarray:
        if self.format == YUV:
            return yuv_pixels(as_array(self.content), *self.pixels.shape[1::-1])
        return np.asarray(Image.open(io.BytesIO(self.content))) if self.lossy else self.pixels


def psnr(first: np.ndarray, second: np.ndarray) -> float:
    error = cv2.norm(first, second, cv2.NORM_L2SQR) / first.size
    return 10 * math.log10(255**2 / error) if error else math.inf


def encode(picture: Picture, encoding: Encoding, index: int, seed: int) -> EncodedPicture:
    made = _original(picture) if encoding.keeps_files else _resized(picture.pixels, encoding, index, seed)
    if encoding.family == "tiled" and made.format == "jpg":
        return replace(made, content=tiled(made.content))
    return made


def _resized(pixels: np.ndarray, encoding: Encoding, index: int, seed: int) -> EncodedPicture:
    size = encoding.stored_size(pixels.shape[1], pixels.shape[0])
    if size != (pixels.shape[1], pixels.shape[0]):
        pixels = cv2.resize(pixels, size, interpolation=cv2.INTER_AREA)
    if encoding.family == "yuv":
        return EncodedPicture(to_yuv(pixels), YUV, pixels, lossy=True)
    share = encoding.jpeg_share
    as_jpeg = share == 1 or (share > 0 and uniform(seed, 0, np.array([index]), 1)[0, 0] < share)
    if not as_jpeg or max(size) > _MAX_JPEG_SIDE:
        return EncodedPicture(to_raw(pixels), RAW, pixels)
    content = simplejpeg.encode_jpeg(np.ascontiguousarray(pixels), encoding.quality or 90, colorsubsampling="420")
    return EncodedPicture(content, "jpg", pixels, lossy=True)


def _original(picture: Picture) -> EncodedPicture:
    pixels, content = picture.pixels, picture.content
    if isinstance(content, np.ndarray) or picture.format == "PPM":
        return EncodedPicture(to_raw(pixels), RAW, pixels)
    suffix = _SUFFIXES.get(picture.format)
    if suffix and not picture.correction and _engines_agree(content, suffix, pixels):
        return EncodedPicture(content, suffix, pixels)
    return EncodedPicture(cv2.imencode(".png", cv2.cvtColor(pixels, cv2.COLOR_RGB2BGR))[1].tobytes(), "png", pixels)


def _engines_agree(content: bytes, suffix: str, pixels: np.ndarray) -> bool:
    height, width = pixels.shape[:2]
    try:
        # simplejpeg would convert CMYK, and FFCV would show noise for it.
        if suffix == "jpg" and simplejpeg.decode_jpeg_header(content)[2] in ("CMYK", "YCCK"):
            return False
        decoded = decode_picture(as_array(content), suffix.encode(), width, height)
    except (ValueError, KeyError, cv2.error):
        return False
    return decoded.shape == pixels.shape and psnr(decoded, pixels) >= (_SAME_JPEG_DB if suffix == "jpg" else math.inf)
