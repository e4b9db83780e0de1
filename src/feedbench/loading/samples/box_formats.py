"""Reads VOC XML, YOLO text and COCO JSON. Each has its own convention, and all give left, top, right and bottom."""

import json
import math
import posixpath
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, NamedTuple
from xml.etree import ElementTree

from feedbench.errors import UserError, one_line

_MOST_BYTES = {".json": 2**30, ".xml": 2**24, ".txt": 2**24}
_NAME_LISTS, _YAML_FILES = ("classes.txt", "obj.names", "classes.names"), ("data.yaml", "dataset.yaml")
# Outlines are most of a COCO file, so they are dropped as it is parsed.
_COCO_KEYS = {"images", "annotations", "categories", "id", "file_name", "width", "height", "name"}
_COCO_KEYS |= {"image_id", "category_id", "bbox", "iscrowd"}


class Annotation(NamedTuple):
    """What a file says of one picture."""

    corners: list[list[float]]
    labels: list[Any]
    size: tuple[int, int] = (0, 0)
    """The width and the height that it takes the picture to have, if it says."""


@contextmanager
def _parsing(file: str, form: str) -> Iterator[bytes]:
    try:
        if Path(file).stat().st_size > (most := _MOST_BYTES[posixpath.splitext(file)[1].lower()]):
            raise UserError(f"{file}: {form} may hold at most {most // 2**20:,} MiB; divide it.")
        yield Path(file).read_bytes()
    except (OSError, ValueError, KeyError, TypeError, AttributeError, SyntaxError, RecursionError) as error:
        cause = (
            f"a record lacks {error}" if isinstance(error, KeyError) else one_line(error).removeprefix("ValueError: ")
        )
        raise UserError(f"{file}: cannot be read as {form} ({cause}); mend it.") from None


def _number(value: Any) -> float:
    if not math.isfinite(number := float(value.replace(",", ".") if isinstance(value, str) else value)):
        raise ValueError(f"{value} is no coordinate")
    return number


def read_voc(file: str) -> Annotation:
    """VOC counts pixels from 1, and a box includes its last. The parts of an object, such as a hand, are no boxes."""

    def text(element: ElementTree.Element, path: str) -> str:
        if not (found := (element.findtext(path) or "").strip()):
            raise KeyError(path)
        return found

    with _parsing(file, "VOC XML") as content:
        if (root := ElementTree.fromstring(content)).tag.lower() != "annotation":
            raise ValueError(f"it starts with <{root.tag}>, not <annotation>")
        objects, edges = root.findall("object"), {"xmin": 1, "ymin": 1, "xmax": 0, "ymax": 0}
        corners = [[_number(text(each, f"bndbox/{edge}")) - less for edge, less in edges.items()] for each in objects]
        width, height = (
            int(_number((root.findtext(f"size/{side}") or "").strip() or 0)) for side in ("width", "height")
        )
        return Annotation(corners, [text(each, "name") for each in objects], (width, height))


def read_yolo(file: str, keypoints: bool) -> Annotation:
    """A line has a class and, as shares of the picture's size, a centre, a width and a height; or else an outline."""
    found = Annotation([], [])
    with _parsing(file, "YOLO text") as content:
        for number, line in enumerate(content.decode("utf-8-sig").splitlines(), 1):
            if not (words := line.split()):
                continue
            try:
                label, *values = map(_number, words)
                if len(values) in (4, 5) or (keypoints and len(values) > 5):
                    x, y, width, height = values[:4]
                    box = [x - width / 2, y - height / 2, x + width / 2, y + height / 2]
                elif len(values) > 5 and len(values) % 2 == 0:
                    box = [min(values[::2]), min(values[1::2]), max(values[::2]), max(values[1::2])]
                else:
                    raise ValueError
            except ValueError:
                raise ValueError(f"line {number} is not a class's number, a centre, a width and a height") from None
            if label % 1 or label < 0 or max(box) > 2:
                raise ValueError(f"line {number} needs a class's number, and shares of the picture's size, not pixels")
            found.corners.append(box)
            found.labels.append(int(label))
    return found


def yolo_settings(file: str) -> tuple[list[str], bool]:
    """The names of the classes, from a list beside this file or up to three folders above; and if it has keypoints."""
    for folder in Path(file).parents[:4]:
        for listed in filter(Path.is_file, (folder / name for name in _NAME_LISTS)):
            return [line.strip() for line in listed.read_text("utf-8-sig", "replace").strip().splitlines()], False
        for described in filter(Path.is_file, (folder / name for name in _YAML_FILES)):
            content, names = described.read_bytes(), list[str]()
            with suppress(Exception):  # The names are only for the eye, and a light install has no YAML reader.
                import yaml

                given = yaml.safe_load(content)["names"]
                names = [str(given[number]) for number in range(len(given))]
            return names, b"kpt_shape" in content
    return [], False


def is_name_list(file: str) -> bool:
    return posixpath.basename(file) in _NAME_LISTS


def read_coco(files: Sequence[str]) -> tuple[list[str], list[Annotation], dict[int, str], int]:
    """The pictures' paths and their annotations; the categories' names by id; and how many crowds were left out."""
    paths, annotations, names, crowds = list[str](), list[Annotation](), dict[int, str](), 0
    for file in files:
        with _parsing(file, "COCO JSON") as content:
            whole = json.loads(content, object_pairs_hook=lambda pairs: {k: v for k, v in pairs if k in _COCO_KEYS})
            own: dict[Any, Annotation] = {}
            for image in whole["images"]:
                if image["id"] in own:
                    raise ValueError(f"two images have the id {image['id']}")
                own[image["id"]] = Annotation([], [], (int(image.get("width") or 0), int(image.get("height") or 0)))
                # The file's own name may tell the split.
                paths.append(posixpath.join(file, str(image["file_name"]).replace("\\", "/").lstrip("/")))
            for category in whole.get("categories", []):
                if names.setdefault(int(category["id"]), str(category["name"])) != str(category["name"]):
                    raise ValueError(f'category {category["id"]} is "{names[int(category["id"])]}" in an earlier file')
            for note in whole["annotations"]:
                if note["image_id"] not in own:
                    raise ValueError(f"an annotation names the image {note['image_id']!r}, which is not listed")
                if note.get("iscrowd"):
                    crowds += 1
                    continue
                left, top, width, height = map(_number, note["bbox"])
                own[note["image_id"]].corners.append([left, top, left + width, top + height])
                own[note["image_id"]].labels.append(label := int(note["category_id"]))
                names.setdefault(label, str(label))
            annotations += own.values()
    return paths, annotations, names, crowds
