"""Opens a picture's bytes with Pillow and its plug-ins, and names the format of a file that cannot be opened."""

import io
import re
import warnings
from contextlib import suppress
from functools import cache

from PIL import Image, UnidentifiedImageError

from feedbench.preparing.sources.protocol import BrokenImageError

# Pillow also opens formats that run other programs, such as EPS.
_FORMATS = ("JPEG", "PNG", "WEBP", "BMP", "GIF", "TIFF", "PPM", "AVIF", "HEIF", "JPEG2000")
_UNKNOWN_TO_PILLOW = {
    rb".{128}DICM": "a DICOM file",
    rb"\x93NUMPY": "a NumPy array",
    rb"\xff\x0a|\0\0\0\x0cJXL ": "a JPEG XL file",
    rb".{344}n\+1\0|\x1f\x8b.*\.nii\0": "a NIfTI volume",
    rb"IIRO|IIU\0|FUJIFILMCCD|.{4}ftypcrx ": "a camera's raw file",
    rb"v/1\x01": "an OpenEXR file",
    rb"%PDF": "a PDF file",
    rb"(?i)\s*<(!doctype html|html)": "an HTML page",
    rb"\s*<.*<svg|\s*<svg": "an SVG drawing",
    rb"version https://git-lfs": "a Git LFS pointer",
    rb".{4}ftyp(isom|mp4|qt )": "a video",
}

# `source.max_pixels` replaces Pillow's own limit.
Image.MAX_IMAGE_PIXELS = None
warnings.filterwarnings("ignore", module=r"PIL\.")


@cache
def _load_plug_ins() -> None:
    """Only for a file that needs them, since every job imports this module. Not every build of Pillow reads AVIF."""
    import pillow_avif  # noqa: F401 (importing it registers it)
    import pillow_heif

    pillow_heif.register_heif_opener(thumbnails=False, depth_images=False, aux_images=False)


def open_image(content: bytes) -> Image.Image:
    Image.init()
    if content[4:8] == b"ftyp":
        _load_plug_ins()
    try:
        return Image.open(io.BytesIO(content), formats=[name for name in _FORMATS if name in Image.OPEN])
    except UnidentifiedImageError:
        raise BrokenImageError(_why_not(content)) from None


def _claims(name: str, content: bytes) -> bool:
    accept = Image.OPEN[name][1]
    with suppress(Exception):  # Some checks assume a longer file.
        return bool(accept and accept(content[:16]))
    return False


def _why_not(content: bytes) -> str:
    """Pillow hides why the plug-in of a known format gave up, so that one is asked again."""
    for signature, name in _UNKNOWN_TO_PILLOW.items():
        if re.match(signature, content[:1024], re.DOTALL):
            return f"{name}, which is not supported"
    claims = [name for name in list(Image.OPEN) if _claims(name, content)]
    for name in filter(_FORMATS.__contains__, claims):
        try:
            Image.OPEN[name][0](io.BytesIO(content), "")
        except Exception as error:  # Pillow's plug-ins raise many kinds.
            return f"this {name} file cannot be decoded: {error}"
    return f"a file in the format {claims[0]}, which is not supported" if claims else "not an image in a known format"


def check_size(width: int, height: int, max_pixels: int) -> None:
    if width * height > max_pixels:
        raise BrokenImageError(f"{width} x {height} is past the limit of {max_pixels:,} pixels (source.max_pixels)")
    if not width * height:
        raise BrokenImageError("has no pixels")
