"""The stage that encodes one part of the benchmark sample, and measures what the encoding loses."""

import time
from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np
import pandas as pd

from feedbench.files import require_free_space
from feedbench.loading.encoding_names import Encoding, parse_encoding
from feedbench.loading.pictures.decoder import TURNED, Picture
from feedbench.preparing.encoding.codec import EncodedPicture, psnr
from feedbench.preparing.encoding.parts import write_part
from feedbench.preparing.encoding.references import Reference, reference_of, write_references
from feedbench.preparing.encoding.settings import PartSettings
from feedbench.preparing.sample import read_sample
from feedbench.terminal import progress

_PREVIEWS, _PREVIEW_SIDE, _PREVIEW_SHARE = 3, 192, 0.3


@dataclass(frozen=True)
class _Inspection:
    psnr: float
    pixel_share: float
    reference: Reference
    preview: np.ndarray | None
    seconds: float


def estimated_bytes(rows: pd.DataFrame, encoding: Encoding) -> float:
    """On the high side: JPEG is taken as a quarter of the pixels, and PNG as two thirds."""
    if encoding.keeps_files:
        kept = 1.2 * rows["size"]
        # A corrected picture is stored as PNG, but a photograph that is only turned keeps its data.
        corrected = ~rows["correction"].isin(("", TURNED)) if "correction" in rows else False
        return float(np.where(corrected, 2.0 * rows["width"] * rows["height"], kept).sum())
    sizes = (encoding.stored_size(*size) for size in zip(rows["width"].tolist(), rows["height"].tolist(), strict=True))
    return sum(3 * width * height for width, height in sizes) * (encoding.raw_share - 0.75 * encoding.jpeg_share)


def _preview(pixels: np.ndarray) -> np.ndarray:
    """The centre, about as close as the smallest training crops get."""
    height, width = pixels.shape[:2]
    side = max(1, round(_PREVIEW_SHARE * min(width, height)))
    centre = pixels[(height - side) // 2 :, (width - side) // 2 :][:side, :side]
    return cv2.resize(centre, (_PREVIEW_SIDE,) * 2, interpolation=cv2.INTER_AREA if side > _PREVIEW_SIDE else 1)


def encode_part(settings: PartSettings, sample: Path, out: Path, threads: int) -> None:
    """Writes the part, its references and `quality.npz`. The sample may be too small to reach this part."""
    rows, facts = read_sample(sample)
    rows, encoding = rows.iloc[settings.start : settings.stop], parse_encoding(settings.encoding)
    if rows.empty:
        return
    require_free_space(out, estimated_bytes(rows, encoding), f"encoding the sample as {encoding.name}")
    shown = set(rows["index"].head(_PREVIEWS))

    def inspect(index: int, picture: Picture, made: EncodedPicture) -> _Inspection:
        started, stored = time.thread_time(), made.stored_pixels()
        found = psnr(stored, made.pixels), stored.size / picture.pixels.size, reference_of(stored, index, picture)
        return _Inspection(*found, _preview(stored) if index in shown else None, time.thread_time() - started)

    started = time.process_time()
    work = write_part(facts.source, rows, encoding, settings.seed, out / "part", threads, inspect)
    found = list(progress(work, f"encode {encoding.name}", len(rows)))
    seconds = time.process_time() - started - sum(each.seconds for each in found)
    write_references(out, rows, [each.reference for each in found])
    np.savez(
        out / "quality.npz",
        encoding=encoding.name,
        seconds=seconds,
        psnr=[each.psnr for each in found],
        pixel_share=[each.pixel_share for each in found],
        previews=np.stack([each.preview for each in found if each.preview is not None]),
    )
