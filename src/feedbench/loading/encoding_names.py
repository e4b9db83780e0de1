"""The encodings: their names, and what each keeps of a picture.

A new one is an entry here and, if it has a new coding, one function in preparing/encoding/codec.py.
"""

import re
from dataclasses import dataclass
from typing import Literal

from feedbench.loading.pixels.kernel.binding import missing_kernel

Coding = Literal["file", "raw", "yuv", "jpeg", "mixed"]


@dataclass(frozen=True)
class EncodingKind:
    coding: Coding
    """`file` keeps the source's own data, and `mixed` codes some pictures as JPEG and leaves the others raw."""
    tiled: bool = False
    """Its JPEG files are rearranged so that a crop can be decoded alone."""
    only_store: str | None = None
    unfit_store: str | None = None


ENCODINGS = {
    "original": EncodingKind("file"),
    "tiled": EncodingKind("file", tiled=True),
    "raw": EncodingKind("raw"),
    "raw-<short side>": EncodingKind("raw"),
    "yuv-<short side>": EncodingKind("yuv", unfit_store="ffcv"),
    "jpeg-<short side>-<quality>": EncodingKind("jpeg"),
    "tiled-<short side>-<quality>": EncodingKind("jpeg", tiled=True),
    "mixed-<long side>-<JPEG share>-<quality>": EncodingKind("mixed", only_store="ffcv"),
}
_NUMBERS = {
    "<short side>": r"(?P<side>\d+)",
    "<long side>": r"(?P<side>\d+)",
    "<quality>": r"(?P<quality>\d+)",
    "<JPEG share>": r"(?P<share>\d*\.?\d+)",
}


@dataclass(frozen=True)
class Encoding:
    form: str
    """Its key in `ENCODINGS`."""
    side: int | None = None
    quality: int | None = None
    jpeg_share: float = 0.0

    @property
    def kind(self) -> EncodingKind:
        return ENCODINGS[self.form]

    @property
    def family(self) -> str:
        return self.form.partition("-")[0]

    @property
    def name(self) -> str:
        share = f"{self.jpeg_share:g}" if "<JPEG share>" in self.form else None
        return "-".join(str(part) for part in (self.family, self.side, share, self.quality) if part is not None)

    @property
    def keeps_pixels(self) -> bool:
        return self.side is None

    @property
    def keeps_files(self) -> bool:
        """It takes about as many bytes as the source."""
        return self.kind.coding == "file"

    @property
    def raw_share(self) -> float:
        """Of the bytes of RGB, what a picture takes that is not stored as JPEG."""
        return 0.5 if self.kind.coding == "yuv" else 1.0

    def missing(self) -> str:
        """Why it cannot be written here, or nothing. Every encoding can always be read."""
        return missing_kernel() if self.kind.tiled else ""

    def stored_size(self, width: int, height: int) -> tuple[int, int]:
        """Width and height in the store. A picture is never enlarged."""
        side = max(width, height) if "<long side>" in self.form else min(width, height)
        if self.side is None or side <= self.side:
            return width, height
        return max(1, round(width * self.side / side)), max(1, round(height * self.side / side))

    def fits(self, store: str) -> bool:
        return self.kind.only_store in (None, store) and self.kind.unfit_store != store


def parse_encoding(name: str) -> Encoding:
    for form, kind in ENCODINGS.items():
        if match := re.fullmatch("-".join(_NUMBERS.get(part, part) for part in form.split("-")), name.strip().lower()):
            given = match.groupdict()
            side, quality = (int(given[key]) if key in given else None for key in ("side", "quality"))
            share = float(given.get("share", kind.coding == "jpeg"))
            if side == 0 or quality not in (None, *range(1, 101)) or share > 1:
                raise ValueError(f'encoding "{name}" needs a side above 0, a quality of 1 to 100 and a share of 0 to 1')
            return Encoding(form, side, quality, share)
    *others, last = ENCODINGS
    raise ValueError(f'unknown encoding "{name}"; expected {", ".join(others)} or {last}')
