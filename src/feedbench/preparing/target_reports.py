"""What the audit keeps of each picture's mask and boxes, and what it says of them all."""

import hashlib
from collections import Counter
from typing import Any

import numpy as np
import pandas as pd

from feedbench.loading.folders.rules import setting
from feedbench.loading.pictures.decoder import Picture
from feedbench.notes import Notes
from feedbench.preparing.sources.targets import Annotated, box_cells
from feedbench.units import counted

_CHECK = "Check them in fig_contact_sheet."
REMARKS = {
    "empty": "Left out: {boxes} without a width or a height, such as in {path}.",
    "outside": "Left out: {boxes} wholly outside the picture, such as in {path}.",
    "clipped": "Cut at the picture's edge: {boxes}, such as in {path}.",
    "boxes turned": "The boxes of {pictures}, such as {path}, were drawn before its EXIF turn, and are turned with it.",
    "mask turned": "The mask of {pictures}, such as {path}, fits it only before its EXIF turn, and is turned with it.",
    "boxes upright": "The boxes of {pictures}, such as {path}, are assumed to be drawn after its EXIF turn. " + _CHECK,
    "mask upright": "The mask of {pictures}, such as {path}, is assumed to be drawn after its EXIF turn. " + _CHECK,
}
_SHOWN_VALUES = 24


def empty_cells(rows: pd.DataFrame) -> dict[str, Any]:
    """Those of a quarantined picture, in the columns that this listing's manifest has."""
    whole, real = np.zeros(0, np.int64), np.zeros(0, np.float64)
    cells: dict[str, Any] = {"mask_values": whole, "mask_checksum": ""} if "mask" in rows else {}
    cells |= {"boxes": real, "box_labels": whole} if "given_boxes" in rows else {}
    return cells | {"remarks": ""} if cells else cells


def target_cells(picture: Picture) -> dict[str, Any]:
    if not isinstance(picture, Annotated):
        return {}
    cells: dict[str, Any] = {}
    if (mask := picture.mask) is not None:
        cells["mask_values"] = np.flatnonzero(np.bincount(mask.ravel()))
        cells["mask_checksum"] = hashlib.sha256(np.ascontiguousarray(mask)).hexdigest()[:32]
    return cells | box_cells(picture) | {"remarks": ";".join(picture.remarks)}


def _about_values(values: list[int], notes: Notes) -> None:
    shown = ", ".join(
        map(str, values if len(values) <= _SHOWN_VALUES else [*values[: _SHOWN_VALUES - 2], "…", values[-1]])
    )
    notes.say(f"The masks hold {counted(len(values), 'value')}: {shown}.")
    if values == [0, 255]:
        notes.warn(
            "The masks hold only 0 and 255, but recipes pad a mask with 255 for the loss to ignore. To make them 0 and "
            f"1, set source.mask_colours: {setting(mask_colours=[[0, 0, 0], [255, 255, 255]])}."
        )


def report_targets(manifest: pd.DataFrame, notes: Notes) -> None:
    if "remarks" not in manifest:
        return
    kept = manifest[manifest["status"] == "kept"]
    if "mask_values" in kept and len(kept):
        _about_values(np.unique(np.concatenate(kept["mask_values"].tolist())).tolist(), notes)
    if "box_labels" in kept:
        counts = kept["box_labels"].map(len)
        bare = counted(int((counts == 0).sum()), "picture")
        notes.say(f"The pictures that are kept have {counted(int(counts.sum()), 'box', 'boxes')}. Without any: {bare}.")
    if len(unfit := manifest[manifest["reason"].str.match("its (mask|boxes) ")]):
        example = f"{counted(len(unfit), 'picture')}, such as {unfit['path'].iloc[0]}"
        notes.warn(f"Quarantined for a mask or boxes that do not fit: {example}: {unfit['reason'].iloc[0]}.")
    remarked = kept[kept["remarks"] != ""]
    found = [
        (name, path) for path, own in zip(remarked["path"], remarked["remarks"], strict=True) for name in own.split(";")
    ]
    examples = dict(reversed(found))
    for name, count in Counter(name for name, _ in found).items():
        numbers = {"boxes": counted(count, "box", "boxes"), "pictures": counted(count, "picture")}
        notes.warn(REMARKS[name].format(path=examples[name], **numbers))
