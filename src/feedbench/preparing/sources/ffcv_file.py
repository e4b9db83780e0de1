"""An FFCV file as a source. An entry's locator is its row."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pyarrow as pa

from feedbench.buckets import Location
from feedbench.errors import UserError
from feedbench.loading.folders.numbering import LABEL_NAMES
from feedbench.loading.folders.rules import refuse_too_many
from feedbench.loading.pictures.formats import BrokenImageError
from feedbench.loading.stores.ffcv_format import ALLOCATION, JPEG_MODE, RAW_MODE, Kind
from feedbench.preparing.sources.config import RECORD_COLUMNS
from feedbench.preparing.sources.container import refuse_if_changed, stamp_of
from feedbench.preparing.sources.ffcv_layout import Field, Layout, read_layout
from feedbench.preparing.sources.ffcv_values import holds_a_number, read_cells, read_column, read_values
from feedbench.preparing.sources.kept import as_kept
from feedbench.preparing.sources.labels import entries_by_row, no_labels, number_classes
from feedbench.preparing.sources.protocol import Entry, Listing, Read, Source, format_of
from feedbench.tables.user_columns import quoted

_ALLOCATIONS_AT_ONCE = 2**19


def label_field(layout: Layout, own_name: str | None, key: str) -> Field | None:
    """The field that the user names under `key`, or else one with a usual name that holds a number."""
    field = layout.find(own_name) if own_name else layout.find(*LABEL_NAMES)
    if own_name and field is None:
        raise layout.missing(own_name, key)
    return field if field and (own_name or holds_a_number(field)) else None


def _fields(source: Source) -> tuple[Layout, Field, Field | None]:
    layout, names = read_layout(Path(source.path)), source.own_columns
    images = [field for field in layout.fields if field.kind == Kind.IMAGE]
    image = layout.find(names["image"]) if "image" in names else images[0] if len(images) == 1 else layout.find("image")
    if image is None or image not in images:
        found = " and ".join(quoted(field.name) for field in images)
        raise UserError(
            f"{source.path}: the image fields are {found}; name one with source={{columns: {{image: NAME}}}}."
            if images
            else f"{source.path}: no field is an RGBImageField; if it holds annotations, give it as `annotations`."
        )
    label = label_field(layout, names.get("label"), "source.columns")
    return layout, image, None if label and label.name in source.keep and "label" not in names else label


def image_and_label_fields(source: Source) -> tuple[str, str | None, list[str], list[str]]:
    """The names of the image field, of the label field, of all fields, and of the custom ones.

    Stock FFCV opens the file with `custom_fields=dict.fromkeys(custom, NDArrayField)`.
    """
    layout, image, label = _fields(source)
    custom = [field.name for field in layout.fields if field.kind == Kind.CUSTOM]
    return image.name, label.name if label else None, [field.name for field in layout.fields], custom


def _picture_sizes(layout: Layout, image: Field) -> np.ndarray:
    """Only the allocation table knows how long a JPEG is. -1 where it lacks a picture or disagrees with its row."""
    (cells,) = read_cells(layout, [image])
    offsets, sizes = np.ascontiguousarray(cells["offset"]), np.full(layout.count, -1, np.int64)
    with layout.path.open("rb") as file:
        file.seek(layout.table_at)
        while content := file.read(_ALLOCATIONS_AT_ONCE * ALLOCATION.itemsize):
            part = np.frombuffer(content, ALLOCATION, len(content) // ALLOCATION.itemsize)
            part = part[(part["sample"] < layout.count) & (part["size"] > 0)]
            part = part[part["offset"] == offsets[part["sample"]]]
            sizes[part["sample"]] = part["size"]
    raw_sizes = 3 * cells["width"].astype(np.int64) * cells["height"]
    inside = (offsets >= layout.rows_end) & (offsets.astype(np.float64) + sizes <= layout.table_at)
    plausible = (cells["mode"] == JPEG_MODE) | ((cells["mode"] == RAW_MODE) & (sizes == raw_sizes))
    return np.where(inside & plausible, sizes, -1)


def recognises(path: Location) -> bool:
    return isinstance(path, Path) and path.is_file() and format_of(path) == "ffcv"


def _kept(source: Source, layout: Layout) -> dict[str, pa.Array]:
    fields = {name: field for name in source.keep if (field := layout.find(name))}
    return {name: as_kept(read_column(layout, field), name, source.path) for name, field in fields.items()}


def list_entries(source: Source) -> Listing:
    layout, image, label = _fields(source)
    refuse_too_many(source.path, layout.count)
    labels = read_values(layout, [label])[0][0] if label else None
    if label and labels is not None and (fractions := labels != np.floor(labels)).any():
        raise layout.error(label, int(fractions.argmax()), f"is {labels[fractions][0]}; expected a class number")
    class_ids, classes = number_classes(source, labels, layout.count)
    entries = entries_by_row(class_ids, classes, _picture_sizes(layout, image), stamp_of(source))
    fields = [name for name, aliases in RECORD_COLUMNS.items() if layout.find(name, *aliases)]
    origin, doubts = (f"the field {quoted(label.name)}", []) if label else ("", no_labels(source, source.path, "field"))
    return Listing(entries, classes, [], False, fields, origin, doubts, kept=_kept(source, layout))


@contextmanager
def open_reader(source: Source) -> Iterator[Read]:
    stamp, (layout, image, _) = stamp_of(source), _fields(source)
    row, rows_at = layout.row, layout.rows_at

    def read(entry: Entry) -> bytes | np.ndarray:
        refuse_if_changed(source, entry, stamp)
        if entry.size < 0:
            raise BrokenImageError("its row and the file's allocation table disagree")
        content = os.pread(file.fileno(), row.itemsize, rows_at + int(entry.locator) * row.itemsize)
        mode, width, height, offset = np.frombuffer(content, row)[0][image.key].item()
        content = os.pread(file.fileno(), entry.size, offset)
        return content if mode == JPEG_MODE else np.frombuffer(content, np.uint8).reshape(height, width, 3)

    with layout.path.open("rb", buffering=0) as file:
        yield read
