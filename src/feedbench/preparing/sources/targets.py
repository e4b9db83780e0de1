"""Masks and boxes as columns of a listing, and a row's own once its picture is decoded."""

import os
import posixpath
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from feedbench.digests import digest
from feedbench.errors import UserError
from feedbench.loading.folders.partners import resolved
from feedbench.loading.folders.tree import printable
from feedbench.loading.pictures.decoder import Picture
from feedbench.loading.pictures.formats import BrokenImageError
from feedbench.loading.pictures.masks import colours_of, fitted, mask_values
from feedbench.loading.samples.source_targets import files_of, find_targets
from feedbench.loading.samples.targets import Boxes, MisfitError
from feedbench.preparing.sources import storage
from feedbench.preparing.sources.protocol import MAX_FILE_BYTES, Listing, Source

MASK_COLUMNS = ["mask", "mask_stamp"]
BOX_COLUMNS = ["given_boxes", "box_width", "box_height"]
"""Five numbers for each box, with its label last; and the size that its file gives the picture, or 0 for none."""
_RELATIVE, _UNANNOTATED = -1, -2
"""In place of that size."""


def _stamp(file: str) -> int:
    try:
        return storage.stamp_of(Path(file)) if file else 0
    except OSError:
        return 0


def mask_column(source: Source) -> str | None:
    """`source.masks`, if it names a column of a table and no place on the disk."""
    given = source.masks
    return given if given and source.kind in ("table", "coco") and not resolved(source.path, given) else None


def targets_fingerprint(source: Source) -> str:
    """For a container, which is not listed in every run."""
    keys = {"masks": [source.masks] if source.masks else [], "boxes": source.boxes}
    files = [file for key, given in keys.items() for file in files_of(source.path, key, given)]
    return digest([(file, _stamp(file)) for file in files]) if files else ""


def _masks_in_column(source: Source, folder: str, name: str, cells: pa.Array) -> list[str]:
    if source.remote or not (pa.types.is_string(cells.type) or pa.types.is_large_string(cells.type)):
        raise UserError(f'{source.path}: the column "{name}" of source.masks must hold the paths of files on a disk.')
    return [posixpath.join(folder, cell.replace("\\", "/")) if cell else "" for cell in cells.to_pylist()]


def with_targets(source: Source, listing: Listing) -> Listing:
    """`listing.kept` has the column of `mask_column`."""
    if not listing.has_paths:
        raise UserError(f"{source.path}: its pictures have no names, by which masks or boxes could be found for them.")
    entries, listed = listing.entries, source.kind in ("table", "coco")
    folder = source.root or (source.path if source.kind == "folder" else posixpath.dirname(source.path))
    names = zip(entries["path"].tolist(), entries["locator"].tolist(), strict=True)
    pictures = [locator if listed and locator else f"{folder}/{path}" for path, locator in names]
    column = mask_column(source)
    targets = find_targets(
        source.path,
        source,
        pictures,
        _masks_in_column(source, folder, column, listing.kept[column]) if column else None,
    )
    if targets.masks is not None:
        if odd := next((file for file in targets.masks if printable(file) != file), None):
            raise UserError(f"{printable(odd)}: this mask's name is not valid UTF-8; rename it.")
        entries = entries.assign(mask=targets.masks, mask_stamp=list(map(_stamp, targets.masks)))
    if (boxes := targets.boxes) and boxes.sizes is not None and targets.annotated is not None:
        sizes = np.where(targets.annotated[:, None], [[_RELATIVE] * 2] if boxes.relative else boxes.sizes, _UNANNOTATED)
        flat = np.column_stack([boxes.corners, boxes.labels]).ravel()
        given = np.split(flat, 5 * boxes.counts.cumsum()[:-1])
        entries = entries.assign(
            given_boxes=pd.Series(given, entries.index, object), box_width=sizes[:, 0], box_height=sizes[:, 1]
        )
    return replace(
        listing,
        entries=entries,
        warnings=[*listing.warnings, *map(printable, targets.warnings)],
        kept={name: listing.kept[name] for name in source.keep},
        box_classes=list(boxes.classes) if boxes else [],
        targets=list(map(printable, targets.account)),
    )


@dataclass(frozen=True)
class Annotated(Picture):
    boxes: Boxes | None = None
    """In the upright picture, and inside it."""
    remarks: list[str] = field(default_factory=list)
    """A word of `target_reports.REMARKS` for each thing that was assumed or mended."""


def _mask(source: Source, file: str, stamp: int, picture: Picture, remarks: list[str]) -> np.ndarray:
    if not file:
        raise BrokenImageError("has no mask")
    try:
        if not stamp:
            raise BrokenImageError("is missing")
        values = mask_values(
            storage.read_range(Path(file), 0, min(os.path.getsize(file), MAX_FILE_BYTES), stamp),  # noqa: PTH202
            colours_of(source.mask_colours),
            source.max_pixels,
        )
        mask = fitted(values, (picture.pixels.shape[1], picture.pixels.shape[0]), picture.orientation)
    except FileNotFoundError:
        raise UserError(f"{file}: this file vanished after the source was listed; {storage.AGAIN}.") from None
    except BrokenImageError as error:
        raise BrokenImageError(f"its mask {file} {error}") from None
    remarks += ["mask turned"] if mask is not values else ["mask upright"] * _could_be_either(picture)
    return mask


def _could_be_either(picture: Picture) -> bool:
    """Its size is the same before and after its EXIF turn."""
    height, width = picture.pixels.shape[:2]
    return 1 < picture.orientation < 5 or (picture.orientation >= 5 and width == height)


def _boxes(row: Any, picture: Picture, remarks: list[str]) -> Boxes:
    if row.box_width == _UNANNOTATED:
        raise BrokenImageError("no file says which boxes it has")
    given, size = np.reshape(row.given_boxes, (-1, 5)), np.maximum([[row.box_width, row.box_height]], 0)
    boxes = Boxes(
        given[:, :4], given[:, 4].astype(np.int64), np.array([len(given)]), (), row.box_width == _RELATIVE, size
    )
    try:
        boxes, mended = boxes.fitted(np.array([picture.pixels.shape[1::-1]]), np.array([picture.orientation]))
    except MisfitError as error:
        raise BrokenImageError(str(error)) from None
    unsure = len(given) and (_could_be_either(picture) or (picture.orientation > 1 and not size.all()))
    remarks += [name for name, count in mended.items() for _ in range(count)] + ["boxes upright"] * bool(unsure)
    return boxes


def annotated(source: Source, row: Any, picture: Picture) -> Annotated:
    """`row` has `MASK_COLUMNS`, `BOX_COLUMNS` or both. Raises BrokenImageError."""
    remarks: list[str] = []
    mask = _mask(source, row.mask, row.mask_stamp, picture, remarks) if hasattr(row, "mask") else None
    boxes = _boxes(row, picture, remarks) if hasattr(row, "given_boxes") else None
    return Annotated(**vars(replace(picture, mask=mask)), boxes=boxes, remarks=remarks)


def box_cells(picture: Picture) -> dict[str, np.ndarray]:
    """For the columns from which a part takes a picture's boxes."""
    if not isinstance(picture, Annotated) or picture.boxes is None:
        return {}
    return {"boxes": picture.boxes.corners.ravel(), "box_labels": picture.boxes.labels}
