"""COCO-style JSON as a source: `images`, their `annotations`, and the `categories` that those name."""

import json
import re
from typing import Any

import numpy as np
import pandas as pd

from feedbench.buckets import Location
from feedbench.errors import UserError, one_line
from feedbench.loading.folders.rules import refuse_too_many
from feedbench.preparing.sources import storage
from feedbench.preparing.sources.kept import as_kept
from feedbench.preparing.sources.labels import number_classes
from feedbench.preparing.sources.listed_files import (
    entries_of_files,
    find_files,
    open_files,
    root_of,
    with_splits_of_paths,
)
from feedbench.preparing.sources.protocol import Listing, Source
from feedbench.tables.user_columns import quoted
from feedbench.units import counted

MAX_JSON_BYTES = 2**30
_IMAGES = re.compile(rb'"images"\s*:\s*\[\s*\{')
_Record = dict[str, Any]

open_reader = open_files


def recognises(path: Location) -> bool:
    if path.suffix.lower() != ".json" or not storage.is_file(path):
        return False
    with storage.open_file(path) as file:
        block = file.read(2**20)
        if not block.removeprefix(b"\xef\xbb\xbf").lstrip().startswith(b"{"):
            return False
        while not (found := _IMAGES.search(block)) and (more := file.read(2**20)):
            block = block[-256:] + more
    return found is not None


def _load(source: Source) -> _Record:
    path, key = source.location, source.own_columns.get("path", "file_name")
    # Outlines are most of such a file, so they are dropped as it is parsed.
    wanted = {"images", "annotations", "categories", "id", "image_id", "category_id", "name", "split", key}
    wanted |= {*source.keep, *source.own_columns.values()}
    if storage.size_of(path) > MAX_JSON_BYTES:
        raise UserError(f"{path}: COCO JSON may hold at most 1 GiB; save its paths and labels as a Parquet table.")
    with storage.open_file(path) as file:
        try:
            whole: _Record = json.load(file, object_pairs_hook=lambda pairs: {k: v for k, v in pairs if k in wanted})
        except (ValueError, RecursionError) as error:
            raise UserError(f"{path}: not valid JSON ({one_line(error)}); is it cut short?") from None
    return whole


def _classes(source: Source, notes: list[list[_Record]], names: dict[Any, str]) -> tuple[np.ndarray, list[str], str]:
    """The class numbers, the classes, and a doubt or ""."""
    key = source.own_columns.get("label", "category_id")
    own = [{note[key] for note in each if key in note} for each in notes]
    if not any(own) or (several := sum(len(each) > 1 for each in own)):
        cause = f"{counted(several, 'image')} with several categories" if any(own) else f"no {quoted(key)}"
        cure = "To deliver boxes, categories or captions, name bbox, category_id, category or caption under source.keep"
        doubt = "" if source.keep else f"{source.path} has {cause}, so it is one class. {cure}."
        return *number_classes(source, None, len(notes)), doubt
    listed = list(names) if key == "category_id" else []
    # The categories that this file's images lack count too, so that train.json and val.json agree.
    ids, classes = number_classes(
        source, np.array([*listed, *(min(each, default="") for each in own)], object), 0, "dense"
    )
    named = {number: names[category] for number, category in zip(ids.tolist(), listed, strict=False)}
    moved = [(category, number) for category, number in zip(listed, ids.tolist(), strict=False) if category != number]
    doubt = "".join(
        f"The categories are numbered from 0 without gaps, so category {category} is class {number}. To keep their "
        "ids, set source.numbering to written."
        for category, number in moved[:1]
        if not source.numbering
    )
    return ids[len(listed) :], [named.get(number, name) for number, name in enumerate(classes)], doubt


def _listing(source: Source, whole: _Record) -> Listing:
    images, names = whole["images"], {each["id"]: str(each["name"]) for each in whole.get("categories", [])}
    refuse_too_many(source.path, len(images))
    by_image: dict[Any, list[_Record]] = {}
    for note in whole.get("annotations", []):
        named = {"category": names.get(note.get("category_id"))} if "category" in source.keep else {}
        by_image.setdefault(note["image_id"], []).append(note | named)
    notes = [by_image.get(image["id"], []) for image in images]
    files = [str(image[source.own_columns.get("path", "file_name")]) for image in images]
    rows, warnings = find_files(source, files)
    if (rows["size"] < 0).all():
        raise UserError(
            f"{source.path}: none of its files, such as {quoted(files[0])}, is found from {root_of(source)}; set "
            "source.root to their folder."
        )
    class_ids, classes, doubt = _classes(source, notes, names)
    splits = pd.Series([str(image.get(source.own_columns.get("split", "split"), "")).lower() for image in images])
    entries = entries_of_files(source, rows.assign(class_id=class_ids, split=splits), classes)
    entries, assumed = (entries, []) if (splits != "").any() else with_splits_of_paths(source, entries)
    kept = {}
    for name in source.keep:
        if any(name in image for image in images):
            kept[name] = as_kept([image.get(name) for image in images], name, source.path)
        elif any(name in note for each in notes for note in each):
            kept[name] = as_kept([[note.get(name) for note in each] for each in notes], name, source.path)
    origin = "the categories of its annotations" if classes != [source.location.stem] else ""
    doubts = [doubt] if doubt else []
    return Listing(
        entries, classes, warnings + assumed, labels_from=origin, has_class_names=True, doubts=doubts, kept=kept
    )


def list_entries(source: Source) -> Listing:
    try:
        return _listing(source, _load(source))
    except (KeyError, TypeError, AttributeError) as error:
        cause = f"a record lacks {error}" if isinstance(error, KeyError) else one_line(error)
        raise UserError(f"{source.path}: this is not COCO's layout ({cause}); see source.columns.") from None
