"""The jobs that decode the benchmark sample: into one part of an encoding, or into the baseline's references."""

import io
import time
from dataclasses import dataclass

import cv2
import numpy as np
import pandas as pd
from PIL import Image

from feedbench.errors import UserError
from feedbench.files import require_free_space
from feedbench.loading.encoding_names import Encoding, parse_encoding
from feedbench.preparing.encoding.codec import Encoded, psnr
from feedbench.preparing.encoding.parts import encode_part
from feedbench.preparing.encoding.references import Reference, reference_of, write_references
from feedbench.preparing.sample import read_sample
from feedbench.preparing.sources.decoder import Picture, map_pictures
from feedbench.preparing.sources.protocol import BrokenImageError, Entry
from feedbench.workflow.generated import Job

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
    if encoding.family == "original":
        kept = 1.2 * rows["size"]
        # A corrected picture, such as a photograph taken upright, is stored as PNG.
        corrected = rows["correction"] != "" if "correction" in rows else False
        return float(np.where(corrected, 2.0 * rows["width"] * rows["height"], kept).sum())
    sizes = (encoding.stored_size(*size) for size in zip(rows["width"].tolist(), rows["height"].tolist(), strict=True))
    return sum(3 * width * height for width, height in sizes) * (1 - 0.75 * encoding.jpeg_share)


def _preview(pixels: np.ndarray) -> np.ndarray:
    """The centre, about as close as the smallest training crops get."""
    height, width = pixels.shape[:2]
    side = max(1, round(_PREVIEW_SHARE * min(width, height)))
    centre = pixels[(height - side) // 2 :, (width - side) // 2 :][:side, :side]
    return cv2.resize(centre, (_PREVIEW_SIDE,) * 2, interpolation=cv2.INTER_AREA if side > _PREVIEW_SIDE else 1)


def encode_sample(job: Job) -> None:
    """Writes the part, its references and `quality.npz`. The sample may be too small to reach this part."""
    rows, facts = read_sample(job.input("sample"))
    rows, encoding = rows.iloc[job.settings["start"] : job.settings["stop"]], parse_encoding(job.settings["encoding"])
    if rows.empty:
        return
    require_free_space(job.out, estimated_bytes(rows, encoding), f"encoding the sample as {encoding.name}")
    shown = set(rows["index"].head(_PREVIEWS))

    def inspect(index: int, picture: Picture, made: Encoded) -> _Inspection:
        started, stored = time.thread_time(), made.stored_pixels()
        found = psnr(stored, made.pixels), stored.size / picture.pixels.size, reference_of(stored, index)
        return _Inspection(*found, _preview(stored) if index in shown else None, time.thread_time() - started)

    started = time.process_time()
    work = encode_part(facts.source, rows, encoding, job.settings["seed"], job.out / "part", job.threads, inspect)
    found = list(job.progress(work, f"encode {encoding.name}", len(rows)))
    seconds = time.process_time() - started - sum(each.seconds for each in found)
    write_references(job.out, rows, [each.reference for each in found])
    np.savez(
        job.out / "quality.npz",
        encoding=encoding.name,
        seconds=seconds,
        psnr=[each.psnr for each in found],
        pixel_share=[each.pixel_share for each in found],
        previews=np.stack([each.preview for each in found if each.preview is not None]),
    )


def describe_source(job: Job) -> None:
    """The baseline's references: Pillow's plain `convert("RGB")`, right or wrong."""
    rows, facts = read_sample(job.input("sample"))

    def plain(_: Entry, picture: Picture) -> Reference:
        if picture.correction and isinstance(picture.content, bytes):
            return reference_of(np.asarray(Image.open(io.BytesIO(picture.content)).convert("RGB")), 0)
        return reference_of(picture.pixels, 0)

    references = []
    for result in job.progress(map_pictures(facts.source, rows, plain, job.threads), "baseline", len(rows)):
        if isinstance(result, BrokenImageError):
            raise UserError(f"{facts.source.path}: a sampled image is no longer readable ({result}); run again.")
        references.append(result)
    write_references(job.out, rows, references)
