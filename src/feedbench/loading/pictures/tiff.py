"""Reads with tifffile the TIFF files that Pillow misreads or refuses: deep, signed or float ones, and extra bands."""

import io
import logging
from dataclasses import replace

import numpy as np
import tifffile
from tifffile import EXTRASAMPLE, PHOTOMETRIC, PLANARCONFIG, SAMPLEFORMAT

from feedbench.loading.pictures.formats import BrokenImageError, check_size
from feedbench.loading.pictures.values import INVERTED, PACKED, PLANES, Meaning, Rgb, band_order, bands_to_rgb

_MOST_BANDS = 4
_GREY_OR_RGB = (PHOTOMETRIC.MINISBLACK, PHOTOMETRIC.MINISWHITE, PHOTOMETRIC.RGB)

logging.getLogger("tifffile").setLevel(logging.CRITICAL)


def read_tiff(content: bytes, max_pixels: int, meaning: Meaning) -> tuple[Rgb, np.ndarray, int] | None:
    """The first page, its stored values and its orientation. None leaves a palette, CMYK and plain 8 bits to Pillow."""
    with tifffile.TiffFile(io.BytesIO(content)) as file:
        page = file.pages.first
        # The first page of such a file is only a preview.
        if page.is_dng or content[8:11] == b"CR\x02" or (page.is_reduced and page.subifds):
            raise BrokenImageError("a camera's raw file, which is not supported")
        bands, bits = page.samplesperpixel, page.bitspersample
        deep, planar = isinstance(bits, int) and bits > 8, page.planarconfig == PLANARCONFIG.SEPARATE and bands > 1
        if page.photometric not in _GREY_OR_RGB:
            if deep and planar:
                raise BrokenImageError(f"a TIFF of {bits} bits in separate planes is supported only as grey or RGB")
            return None
        if bands > _MOST_BANDS and (page.photometric != PHOTOMETRIC.RGB or bands > _MOST_BANDS + 2):
            raise BrokenImageError(f"a TIFF with {bands} bands, which is not supported; save three of them as RGB")
        if not deep and (bits != 8 or (not page.extrasamples and bands in (1, 3) and not _lacks_colours(page))):
            return None
        if page.imagedepth > 1 or page.dtype is None or page.dtype.kind not in "uif":
            raise BrokenImageError("a TIFF of a volume or of complex numbers, which is not supported")
        check_size(page.imagewidth, page.imagelength, max_pixels)
        planes = page.asarray(squeeze=False, maxworkers=1)[:, 0]
        values = (planes[:, :, :, 0].transpose(1, 2, 0) if planar else planes[0])[:, :, :_MOST_BANDS]

        # The tag lists the bands after the first for grey, and after the third for RGB.
        extra = (page.extrasamples or (None,))[-1 if _lacks_colours(page) else 0]
        alpha = False if meaning.alpha is None and extra == EXTRASAMPLE.UNSPECIFIED else meaning.alpha
        packed = 8 < bits < 16 and page.sampleformat == SAMPLEFORMAT.UINT
        value_range = (meaning.value_range or ((0, 2**bits - 1) if packed else None)) if deep else None
        inverted = page.photometric == PHOTOMETRIC.MINISWHITE
        rgb = bands_to_rgb(values, Meaning(value_range, alpha), inverted, extra == EXTRASAMPLE.ASSOCALPHA)
        if deep and (inverted or planar or packed):
            rgb = replace(rgb, correction=INVERTED if inverted else PLANES if planar else PACKED)
        return band_order(rgb) if _lacks_colours(page) else rgb, values, int(page.tags.valueof("Orientation", 1))


def _lacks_colours(page: tifffile.TiffPage) -> bool:
    """As GDAL saves three or four bands of 16 bits."""
    return page.photometric != PHOTOMETRIC.RGB and page.samplesperpixel >= 3
