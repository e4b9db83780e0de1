"""The stage that decodes the benchmark sample into the references of the baseline."""

import io
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image, ImageOps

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
        corrected = reference_of(picture.pixels, entry.number, picture)
        if picture.correction and isinstance(picture.content, bytes):
            # Pillow cannot open all that we can; the baseline's row then says so.
            with suppress(OSError, ValueError):
                plain = Image.open(io.BytesIO(picture.content)).convert("RGB")
                if facts.source.moved:  # The baseline then turns a picture, to fit its mask and boxes.
                    ImageOps.exif_transpose(plain, in_place=True)
                return reference_of(np.asarray(plain), 0, picture), corrected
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
        listed: dict[str, Any] = {"paths": files_of(facts.source, entries_of(rows))}
        listed |= {"masks": rows["mask"].tolist()} if facts.source.masks else {}
        if facts.source.boxes:
            listed |= {name: np.concatenate(rows[name].tolist()) for name in ("boxes", "box_labels")}
            listed["box_counts"] = list(map(len, rows["box_labels"]))
        np.savez(out / CORRECTED / FILES, labels=labels, indices=indices, **listed)
