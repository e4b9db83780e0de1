"""The names of the encodings, and what each keeps of a picture."""

import re
from dataclasses import dataclass

from feedbench.loading.pixels.kernel.binding import missing_kernel

_FORMS = (
    "original, tiled, raw, raw-<short side>, yuv-<short side>, jpeg-<short side>-<quality>, "
    "tiled-<short side>-<quality> or mixed-<long side>-<JPEG share>-<quality>"
)


@dataclass(frozen=True)
class Encoding:
    family: str
    side: int | None = None
    quality: int | None = None
    jpeg_share: float = 0.0

    @property
    def name(self) -> str:
        share = f"{self.jpeg_share:g}" if self.family == "mixed" else None
        return "-".join(str(part) for part in (self.family, self.side, share, self.quality) if part is not None)

    @property
    def keeps_pixels(self) -> bool:
        return self.side is None

    @property
    def keeps_files(self) -> bool:
        """It takes about as many bytes as the source."""
        return self.keeps_pixels and self.family != "raw"

    @property
    def raw_share(self) -> float:
        """Of the bytes of RGB, what a picture takes that is not stored as JPEG."""
        return 0.5 if self.family == "yuv" else 1.0

    def missing(self) -> str:
        """Why it cannot be written here, or nothing. Every encoding can always be read."""
        return missing_kernel() if self.family == "tiled" else ""

    def stored_size(self, width: int, height: int) -> tuple[int, int]:
        """Width and height in the store. A picture is never enlarged."""
        side = max(width, height) if self.family == "mixed" else min(width, height)
        if self.side is None or side <= self.side:
            return width, height
        return max(1, round(width * self.side / side)), max(1, round(height * self.side / side))

    def fits(self, store: str) -> bool:
        return self.family != ("yuv" if store == "ffcv" else "mixed")


def parse_encoding(name: str) -> Encoding:
    text = name.strip().lower()
    if text in ("original", "tiled", "raw"):
        return Encoding(text)
    if match := re.fullmatch(r"(raw|yuv)-(\d+)", text):
        encoding = Encoding(match[1], int(match[2]))
    elif match := re.fullmatch(r"(jpeg|tiled)-(\d+)-(\d+)", text):
        encoding = Encoding(match[1], int(match[2]), int(match[3]), 1.0)
    elif match := re.fullmatch(r"mixed-(\d+)-(\d*\.?\d+)-(\d+)", text):
        encoding = Encoding("mixed", int(match[1]), int(match[3]), float(match[2]))
    else:
        raise ValueError(f'unknown encoding "{name}"; expected {_FORMS}')
    if encoding.side == 0 or encoding.quality not in (None, *range(1, 101)) or encoding.jpeg_share > 1:
        raise ValueError(f'encoding "{name}" needs a side above 0, a quality of 1 to 100 and a share of 0 to 1')
    return encoding
