"""The stage that decodes the benchmark sample into the references of the baseline."""

import io
from contextlib import suppress
from pathlib import Path

import numpy as np
from PIL import Image

from feedbench.errors import UserError
from feedbench.loading.pictures.decoder import Picture
from feedbench.loading.pictures.formats import BrokenImageError
from feedbench.preparing.encoding.references import Reference, reference_of, write_references
from feedbench.preparing.encoding.settings import CORRECTED, FILES
from feedbench.preparing.in_place import FILE_SOURCES, files_of
from feedbench.preparing.sample import read_sample
from feedbench.preparing.sources.pictures import map_pictures
from feedbench.preparing.sources.protocol import Entry, entries_of
from feedbench.terminal import progress


def describe_source(sample: Path, out: Path, threads: int) -> None:
    """The baseline's references, from Pillow's plain `convert("RGB")`, right or wrong; and the corrected ones."""
    rows, facts = read_sample(sample)

    def plain_and_corrected(entry: Entry, picture: Picture) -> tuple[Reference, Reference]:
        corrected = reference_of(picture.pixels, entry.number)
        if picture.correction and isinstance(picture.content, bytes):
            # Pillow cannot open all that we can; the baseline's row then says so.
            with suppress(OSError, ValueError):
                return reference_of(np.asarray(Image.open(io.BytesIO(picture.content)).convert("RGB")), 0), corrected
        return corrected, corrected

    references = []
    for result in progress(map_pictures(facts.source, rows, plain_and_corrected, threads), "baseline", len(rows)):
        if isinstance(result, BrokenImageError):
            raise UserError(f"{facts.source.path}: a sampled image is no longer readable ({result}); run again.")
        references.append(result)
    (out / CORRECTED).mkdir()
    for folder, own in zip((out, out / CORRECTED), zip(*references, strict=True), strict=True):
        write_references(folder, rows, own)
    if facts.source.kind in FILE_SOURCES:
        # With these, a candidate that reads in place need not import pandas, which would count toward its memory.
        labels, indices = (rows[name].to_numpy(np.int64) for name in ("class_id", "index"))
        np.savez(
            out / CORRECTED / FILES, paths=files_of(facts.source, entries_of(rows)), labels=labels, indices=indices
        )
