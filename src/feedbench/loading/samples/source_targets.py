"""Gives a source's pictures the masks and boxes that its keys name, for the audit and for reading in place alike."""

import io
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from feedbench.errors import UserError
from feedbench.loading.folders import suffixes
from feedbench.loading.folders.numbering import MAX_CLASS_NUMBER
from feedbench.loading.folders.partners import files_named, paired, resolved
from feedbench.loading.folders.rules import Rules, setting
from feedbench.loading.pictures.formats import BrokenImageError
from feedbench.loading.pictures.masks import PaintedMaskError, colours_of, mask_values
from feedbench.loading.samples.box_formats import (
    Annotation,
    is_name_list,
    read_coco,
    read_voc,
    read_yolo,
    yolo_settings,
)
from feedbench.loading.samples.targets import Boxes
from feedbench.units import counted

_PROBED_MASKS, _MOST_COLOURS = 20, 64


@dataclass
class Targets:
    """With an item for each picture."""

    masks: list[str] | None = None
    """Absolute paths, or "" for a picture without one."""
    boxes: Boxes | None = None
    annotated: np.ndarray | None = None
    """False where nothing says which boxes the picture has, which is not the same as having none."""
    account: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)

    def covers(self, picture: int) -> bool:
        return bool((self.masks is None or self.masks[picture]) and (self.annotated is None or self.annotated[picture]))


def files_of(source: str, key: str, given: Sequence[str]) -> list[str]:
    endings, found = suffixes.IMAGES if key == "masks" else (".xml", ".txt", ".json"), list[str]()
    for each in given:
        if not (path := resolved(source, each)) or not (files := files_named(path, endings)):
            what = "pictures" if key == "masks" else "XML, text or JSON files"
            raise UserError(f'{source}: source.{key} is "{each}", which names no {what} on a disk, in or beside it.')
        found += files
    return list(dict.fromkeys(found))


def _gaps(pictures: Sequence[str], partners: Sequence[str], places: list[int], what: str, effect: str) -> list[str]:
    if max(places) < 0:
        raise UserError(f"No picture is named like a {what}: the first are {pictures[0]} and {partners[0]}.")
    bare = [picture for picture, place in zip(pictures, places, strict=True) if place < 0]
    spare = sorted(set(range(len(partners))) - set(places))
    gaps = [f"No {what} was found for {counted(len(bare), 'picture')}, such as {bare[0]}. {effect}"] if bare else []
    return gaps + [f"No picture was found for {counted(len(spare), what)}, such as {partners[at]}." for at in spare[:1]]


def refuse_painted(masks: Sequence[str], rules: Rules) -> None:
    """Before the audit would quarantine every picture for it."""
    colours: set[Any] = set()
    painted = None
    for file in [] if rules.mask_colours else filter(None, masks[:: len(masks) // _PROBED_MASKS + 1]):
        with suppress(OSError, BrokenImageError):
            try:
                mask_values(content := Path(file).read_bytes())
            except PaintedMaskError:
                found = Image.open(io.BytesIO(content)).convert("RGB").getcolors(2**24) or []
                painted, colours = painted or file, colours | {colour for _, colour in found}
    if painted:
        cure = f"list them all in the order of their classes, as in {setting(mask_colours=sorted(map(list, colours)))}"
        raise UserError(
            f"{painted}: this mask is painted in colours, which are no class numbers; "
            + (cure if len(colours) <= _MOST_COLOURS else f"its {len(colours):,} colours are too many to be classes")
            + ", or save the masks as palette or grey PNG files."
        )


def _as_boxes(annotations: list[Annotation], labels: list[int], classes: list[str], relative: bool = False) -> Boxes:
    corners = np.array([box for each in annotations for box in each.corners], np.float64).reshape(-1, 4)
    counts, sizes = [len(each.labels) for each in annotations], [each.size for each in annotations]
    return Boxes(corners, np.array(labels, np.int64), np.array(counts), classes, relative, np.array(sizes))


def _numbered(most: int, names: dict[int, str]) -> list[str]:
    if most >= MAX_CLASS_NUMBER:
        raise UserError(f"source.boxes has the class number {most:,}, which is past the limit; number them from 0.")
    return [names.get(number, str(number)) for number in range(most + 1)]


def add_boxes(targets: Targets, pictures: Sequence[str], files: list[str], rules: Rules) -> None:
    voc, yolo, coco = ([file for file in files if file.lower().endswith(end)] for end in (".xml", ".txt", ".json"))
    yolo, none, left_out = [file for file in yolo if not is_name_list(file)], Annotation([], []), "They are left out."
    if voc and (max(places := paired(pictures, voc, "boxes")) >= 0 or not (yolo or coco)):
        form, gaps = "VOC XML", _gaps(pictures, voc, places, "file of boxes", left_out)
        own = [read_voc(voc[place]) if place >= 0 else none for place in places]
        classes = sorted({name for each in own for name in each.labels})
        numbers = {name: number for number, name in enumerate(classes)}
        boxes = _as_boxes(own, [numbers[name] for each in own for name in each.labels], classes)
    elif yolo and (max(places := paired(pictures, yolo, "boxes")) >= 0 or not coco):
        form, gaps = "YOLO text", _gaps(pictures, yolo, places, "file of boxes", "As in YOLO, they show no object.")
        names, keypoints = yolo_settings(yolo[max(places)])
        own = [read_yolo(yolo[place], keypoints) if place >= 0 else none for place in places]
        labels, places = [label for each in own for label in each.labels], [0] * len(pictures)
        boxes = _as_boxes(own, labels, _numbered(max([len(names) - 1, *labels]), dict(enumerate(names))), True)
    else:
        paths, annotations, categories, crowds = read_coco(coco)
        if not paths:
            raise UserError("source.boxes names no file that lists a picture.")
        places = paired(pictures, paths, "boxes")
        form, gaps = "COCO JSON", _gaps(pictures, paths, places, "COCO record", left_out)
        form += f", without {counted(crowds, 'crowd')}" * bool(crowds)
        own, written = [annotations[place] if place >= 0 else none for place in places], rules.numbering == "written"
        ids = {each: each if written else number for number, each in enumerate(sorted(categories))}
        classes = _numbered(max(ids.values(), default=-1), {ids[each]: name for each, name in categories.items()})
        boxes = _as_boxes(own, [ids[label] for each in own for label in each.labels], classes)
    shown = ", ".join(f'{number} is "{name}"' for number, name in enumerate(boxes.classes[:4]))
    targets.boxes, targets.annotated = boxes, np.array(places) >= 0
    targets.warnings += gaps
    targets.account.append(
        f"{counted(len(boxes.labels), 'box', 'boxes')} from {form}, in "
        f"{counted(len(boxes.classes), 'class', 'classes')}: {shown}{', …' * (len(boxes.classes) > 4)}."
    )


def find_targets(source: str, rules: Rules, pictures: Sequence[str], masks: list[str] | None = None) -> Targets:
    """`pictures` are absolute paths. `masks` are those that a column names, in place of `rules.masks`."""
    targets = Targets(masks)
    if rules.masks and masks is None:
        files = files_of(source, "masks", [rules.masks])
        files = sorted(set(files).difference(pictures)) or files
        places = paired(pictures, files, "masks", endings=True)
        targets.warnings += _gaps(pictures, files, places, "mask", "They are left out.")
        targets.masks = [files[place] if place >= 0 else "" for place in places]
    if targets.masks is not None:
        colours_of(rules.mask_colours)
        refuse_painted(targets.masks, rules)
        pairs = [(mask, picture) for mask, picture in zip(targets.masks, pictures, strict=True) if mask]
        targets.account += [f"{counted(len(pairs), 'mask')}, such as {mask} for {own}." for mask, own in pairs[:1]]
    if rules.boxes:
        add_boxes(targets, pictures, files_of(source, "boxes", rules.boxes), rules)
    return targets
