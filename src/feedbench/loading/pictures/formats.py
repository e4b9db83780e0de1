"""Opens a picture's bytes with Pillow and its plug-ins, and names the format of a file that cannot be opened."""

import io
import re
import struct
import warnings
from contextlib import suppress
from functools import cache
from importlib import import_module
from types import ModuleType

import PIL
from PIL import Image

from feedbench.errors import UserError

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

warnings.filterwarnings("ignore", "(?i).*(exif|metadata|tag|malformed mpo)", module=r"PIL\.")


class BrokenImageError(Exception):
    """This picture cannot be used. The message is its reason in the quarantine list."""


def library_for(what: str, name: str, package: str = "") -> ModuleType:
    """A library that only some files need. Its absence is no fault of the file, so nothing is quarantined for it."""
    try:
        return import_module(name)
    except ImportError:
        raise UserError(f"{what} needs {package or name}; run: pip install {package or name}") from None


@cache
def _load_plug_in(avif: bool) -> None:
    if not avif:
        heif = library_for("a HEIC file", "pi_heif", "pi-heif")
        heif.register_heif_opener(thumbnails=False, depth_images=False, aux_images=False)
    elif not getattr(getattr(PIL, "AvifImagePlugin", None), "SUPPORTED", False):  # Not every build of Pillow reads it.
        library_for("an AVIF file", "pillow_avif", "pillow-avif-plugin")


def _claims(name: str, content: bytes) -> bool:
    accept = Image.OPEN[name][1]
    with suppress(Exception):  # Some checks assume a longer file.
        return bool(accept and accept(content[:16]) is True)
    return False


def open_image(content: bytes) -> Image.Image:
    """Not through `Image.open`, which hides why a format's reader gave up, and has its own limit on the pixels."""
    Image.init()
    if re.match(rb".{4}ftyp(avi[fs]|hei[cmsx]|hev[cmsx]|mif1|msf1)", content, re.DOTALL):
        _load_plug_in(b"avi" in content[8 : min(int.from_bytes(content[:4]), 256)])
    reason = ""
    for name in _FORMATS:
        if name in Image.OPEN and _claims(name, content):
            try:
                return Image.OPEN[name][0](io.BytesIO(content), "")
            except (SyntaxError, IndexError, TypeError, struct.error) as error:
                reason = reason or f"this {name} file cannot be decoded: {error}"
    named = [name for signature, name in _UNKNOWN_TO_PILLOW.items() if re.match(signature, content[:1024], re.DOTALL)]
    named += [] if reason else [f"a file in the format {name}" for name in list(Image.OPEN) if _claims(name, content)]
    raise BrokenImageError(
        f"{named[0]}, which is not supported" if named else reason or "not an image in a known format"
    )


def check_size(width: int, height: int, max_pixels: int) -> None:
    if width * height > max_pixels:
        raise BrokenImageError(f"{width} x {height} is past the limit of {max_pixels:,} pixels (source.max_pixels)")
    if not width * height:
        raise BrokenImageError("has no pixels")
