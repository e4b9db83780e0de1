"""COCO-style JSON as a source: `images`, their `annotations`, and the `categories` that those name."""

import io
import json
import re
from collections import Counter
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from feedbench.buckets import Location, Url
from feedbench.errors import UserError, one_line
from feedbench.loading.folders.rules import refuse_too_many, setting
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


def is_coco(path: Location, content: bytes | None = None) -> bool:
    if path.suffix.lower() != ".json" or (content is None and not storage.is_file(path)):
        return False
    with storage.open_file(path) if content is None else io.BytesIO(content) as file:
        block = file.read(2**20)
        if not block.removeprefix(b"\xef\xbb\xbf").lstrip().startswith(b"{"):
            return False
        while not (found := _IMAGES.search(block)) and (more := file.read(2**20)):
            block = block[-256:] + more
    return found is not None


recognises = is_coco


@dataclass(frozen=True)
class _Coco:
    """What the file says of each of its images."""

    files: list[str]
    categories: list[set[Any]]
    names: dict[Any, str]
    """Of the categories that are classes, by their ids."""
    splits: list[str]
    kept: dict[str, pa.Array]
    has_boxes: bool

    @property
    def has_classes(self) -> bool:
        return max(map(len, self.categories)) == 1


def _load(source: Source, path: Location, own: dict[str, str], content: bytes | None) -> _Record:
    # Outlines are most of such a file, so they are dropped as it is parsed.
    wanted = {"images", "annotations", "categories", "id", "image_id", "category_id", "name", "supercategory"}
    wanted |= {"bbox", "split", "file_name", *source.keep, *own.values()}
    if content is None and storage.size_of(path) > MAX_JSON_BYTES:
        raise UserError(f"{path}: COCO JSON may hold at most 1 GiB; save its paths and labels as a Parquet table.")
    with storage.open_file(path) if content is None else io.BytesIO(content) as file:
        try:
            whole: _Record = json.load(file, object_pairs_hook=lambda pairs: {k: v for k, v in pairs if k in wanted})
        except (ValueError, RecursionError) as error:
            raise UserError(f"{path}: not valid JSON ({one_line(error)}); is it cut short?") from None
    return whole


def _class_names(source: Source, whole: _Record) -> dict[Any, str]:
    """A category that this file's images lack counts too, so that train.json and val.json agree. But no file has an
    image of one that only heads the others, as Roboflow's first does, or that stands for the background."""
    listed, used = whole.get("categories", []), {note.get("category_id") for note in whole.get("annotations", [])}
    heads = Counter(each.get("supercategory") for each in listed if each.get("supercategory") != each["name"])
    # Roboflow may name the head after one of its classes.
    heads += Counter(name for name, count in Counter(each["name"] for each in listed).items() if count > 1)
    unused = [each for each in listed if each["id"] not in used and source.numbering != "written"]
    idle = {
        each["id"] for each in unused if heads[each["name"]] or str(each["name"]).strip("_").lower() == "background"
    }
    return {each["id"]: str(each["name"]) for each in listed if each["id"] not in idle}


def _read(source: Source, path: Location, own: dict[str, str], content: bytes | None = None) -> _Coco:
    try:
        whole, key = _load(source, path, own, content), own.get("label", "category_id")
        images, names, by_image = whole["images"], _class_names(source, whole), dict[Any, list[_Record]]()
        refuse_too_many(source.path, len(images))
        for note in whole.get("annotations", []):
            named = {"category": names.get(note.get("category_id"))} if "category" in source.keep else {}
            by_image.setdefault(note["image_id"], []).append(note | named)
        notes, kept = [by_image.get(image["id"], []) for image in images], {}
        for name in source.keep:
            if any(name in image for image in images):
                kept[name] = as_kept([image.get(name) for image in images], name, path)
            elif any(name in note for each in notes for note in each):
                kept[name] = as_kept([[note.get(name) for note in each] for each in notes], name, path)
        return _Coco(
            [str(image[own.get("path", "file_name")]) for image in images],
            [{note[key] for note in each if key in note} for each in notes],
            names if key == "category_id" else {},
            [str(image.get(own.get("split", "split"), "")).lower() for image in images],
            kept,
            any("bbox" in note for each in notes for note in each),
        )
    except (KeyError, TypeError, AttributeError) as error:
        cause = f"a record lacks {error}" if isinstance(error, KeyError) else one_line(error)
        raise UserError(f"{path}: this is not COCO's layout ({cause}); see source.columns.") from None


def as_table(source: Source, path: Location, content: bytes | None) -> pa.Table:
    """For `source.labels`."""
    coco = _read(source, path, source.columns, content)
    if not coco.has_classes and not coco.kept:
        raise UserError(_not_classes(source, path, coco))
    labels = [str(coco.names.get(min(each), min(each))) if each else "" for each in coco.categories]
    columns = {"label": labels} if coco.has_classes else {}
    return pa.table({"path": coco.files, "split": coco.splits, **columns, **coco.kept})


def _not_classes(source: Source, path: Location, coco: _Coco) -> str:
    if several := sum(len(each) > 1 for each in coco.categories):
        cause, cure = (
            f"{counted(several, 'image')} with several categories",
            setting(keep=["category", *["bbox"] * coco.has_boxes]),
        )
        if coco.has_boxes and not isinstance(path, Url):
            own = setting(boxes=str(path))
            return f"{path} has {cause}, so it gives no classes. For its boxes, set source.boxes: {own}."
        return f"{path} has {cause}, so it gives no classes. To deliver them, set source.keep: {cure}."
    cure = "To deliver another key of its images or annotations, such as caption, name it under source.keep"
    return f"{path} has no {quoted(source.columns.get('label', 'category_id'))}, so it gives no classes. {cure}."


def _classes(source: Source, coco: _Coco) -> tuple[np.ndarray, list[str], list[str]]:
    """The class numbers, the classes, and doubts."""
    if not coco.has_classes:
        wanted = source.keep or source.masks or source.boxes or source.class_depth == 0
        doubts = [] if wanted else [_not_classes(source, source.location, coco)]
        return *number_classes(source, None, len(coco.files)), doubts
    listed, own = list(coco.names), [min(each, default="") for each in coco.categories]
    ids, classes = number_classes(source, np.array([*listed, *own], object), 0, "dense")
    numbers, doubts = dict(zip(listed, ids.tolist(), strict=False)), []
    if moved := [category for category, number in numbers.items() if category != number]:
        doubts.append(
            f"The categories are numbered from 0 without gaps, so category {moved[0]} is class {numbers[moved[0]]}. To "
            "keep their ids, set source.numbering to written."
        )
    if empty := sorted(set(listed).difference(own), key=listed.index):
        doubts.append(
            f"{counted(len(empty), 'category', 'categories')} without an image, such as {quoted(coco.names[empty[0]])},"
            " will be empty among the classes, so that the dataset's other files get the same numbers. To confirm "
            "that, set source.numbering to dense."
        )
    named = {number: coco.names[category] for category, number in numbers.items()}
    classes = [named.get(number, name) for number, name in enumerate(classes)]
    return ids[len(listed) :], classes, [] if source.numbering else doubts


def list_entries(source: Source) -> Listing:
    coco = _read(source, source.location, source.own_columns)
    rows, warnings = find_files(source, coco.files)
    if (rows["size"] < 0).all():
        raise UserError(
            f"{source.path}: none of its files, such as {quoted(coco.files[0])}, is found from {root_of(source)}; set "
            "source.root to their folder."
        )
    class_ids, classes, doubts = _classes(source, coco)
    entries = entries_of_files(source, rows.assign(class_id=class_ids, split=coco.splits), classes)
    entries, assumed = (entries, []) if any(coco.splits) else with_splits_of_paths(source, entries)
    origin = "the categories of its annotations" if coco.has_classes else ""
    return Listing(
        entries, classes, warnings + assumed, labels_from=origin, has_class_names=True, doubts=doubts, kept=coco.kept
    )
