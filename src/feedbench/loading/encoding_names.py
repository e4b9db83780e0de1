"""The names of the encodings, and what each keeps of a picture."""

import re
from dataclasses import dataclass

_FORMS = "original, raw, raw-<short side>, jpeg-<short side>-<quality> or mixed-<long side>-<JPEG share>-<quality>"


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

    def stored_size(self, width: int, height: int) -> tuple[int, int]:
        """Width and height in the store. A picture is never enlarged."""
        side = max(width, height) if self.family == "mixed" else min(width, height)
        if self.side is None or side <= self.side:
            return width, height
        return max(1, round(width * self.side / side)), max(1, round(height * self.side / side))

    def fits(self, store: str) -> bool:
        return self.family != "mixed" or store == "ffcv"


def parse_encoding(name: str) -> Encoding:
    text = name.strip().lower()
    if text in ("original", "raw"):
        return Encoding(text)
    if match := re.fullmatch(r"raw-(\d+)", text):
        encoding = Encoding("raw", int(match[1]))
    elif match := re.fullmatch(r"jpeg-(\d+)-(\d+)", text):
        encoding = Encoding("jpeg", int(match[1]), int(match[2]), 1.0)
    elif match := re.fullmatch(r"mixed-(\d+)-(\d*\.?\d+)-(\d+)", text):
        encoding = Encoding("mixed", int(match[1]), int(match[3]), float(match[2]))
    else:
        raise ValueError(f'unknown encoding "{name}"; expected {_FORMS}')
    if encoding.side == 0 or encoding.quality not in (None, *range(1, 101)) or encoding.jpeg_share > 1:
        raise ValueError(f'encoding "{name}" needs a side above 0, a quality of 1 to 100 and a share of 0 to 1')
    return encoding
