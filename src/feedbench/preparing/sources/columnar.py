"""Parquet or Arrow with the pictures, as Hugging Face has them. An entry's locator is `<row group> <row> <shard>`."""

import json
import os
import posixpath
import tempfile
import threading
from collections.abc import Generator, Iterator
from contextlib import closing, contextmanager, suppress
from dataclasses import replace
from itertools import groupby

import numpy as np
import pandas as pd
import pyarrow as pa

from feedbench.buckets import Location
from feedbench.errors import UserError
from feedbench.loading.folders import suffixes
from feedbench.loading.folders.rules import refuse_too_many, setting
from feedbench.loading.pictures.formats import BrokenImageError
from feedbench.preparing.sources import SOURCES, storage
from feedbench.preparing.sources.column_files import ColumnFile, open_columns
from feedbench.preparing.sources.image_table import splits_in
from feedbench.preparing.sources.kept import as_kept, part_of
from feedbench.preparing.sources.labels import class_names, entries_by_row, label_names, named_classes, no_labels
from feedbench.preparing.sources.paths import inside
from feedbench.preparing.sources.protocol import COLUMNS, Entry, Listing, Read, Source
from feedbench.preparing.sources.shards import exported_classes, find_shards, root_of, shard_splits, shards_of
from feedbench.tables.user_columns import plain_name, quoted
from feedbench.units import format_bytes
from feedbench.urls import holds_secret

_LARGE_GROUP_BYTES = 2**30
_SPLIT_NAMES = ("split", "subset")


def _leaves(file: ColumnFile) -> dict[str, pa.DataType]:
    """The columns, with each field of a structure as one of its own."""
    return {leaf.name: leaf.type for field in file.schema for leaf in field.flatten()}


def _image_columns(file: ColumnFile) -> list[str]:
    """Columns of bytes that start with images. Hugging Face's `Image` may also hold only paths."""
    found, first = [], next(number for number, count in enumerate(file.group_rows) if count)
    for name, kind in _leaves(file).items():
        if "binary" in str(kind) and not pa.types.is_nested(kind):
            is_image = name.endswith(".bytes") or plain_name(name) in ("image", "img", "imagebytes")
            heads = [value[:12] for value in next(file.values(name, first)).to_pylist() if value]
            if heads and (is_image or any(map(suffixes.starts_like_an_image, heads))):
                found.append(name)
    return found


def _image_column(source: Source, file: ColumnFile, path: Location) -> str:
    own = source.own_columns.get("image")
    found = [each for each in _image_columns(file) if own in (None, each, each.removesuffix(".bytes"))]
    found = [each for each in found if each.partition(".")[0].lower() == "image"] or found
    if len(found) != 1:
        cause = f"{' and '.join(map(quoted, found))} could each be" if found else "no such column holds"
        raise UserError(f"{path}: {cause} the pictures; name one with source={{columns: {{image: NAME}}}}.")
    return found[0]


def recognises(path: Location) -> bool:
    shards = find_shards(path, SOURCES["parquet"].shards)
    for name in shards.names:
        with open_columns(shards.root / name) as file:
            if sum(file.group_rows):
                return bool(_image_columns(file))
    return False


def _class_names(file: ColumnFile, column: str) -> list[str] | None:
    with suppress(KeyError, TypeError, ValueError):
        features = json.loads((file.schema.metadata or {})[b"huggingface"])["info"]["features"]
        return [str(name) for name in features[column]["names"]]
    return None


def _column(file: ColumnFile, path: Location, names: tuple[str, ...], key: str | None) -> str | None:
    """The first of `names` that the file has. With a `key`, the user gave the name."""
    spelled = {plain_name(name): name for name in file.schema.names}
    found = next((spelled[plain] for plain in map(plain_name, names) if plain in spelled), None)
    if found is None and key:
        raise UserError(
            f"{path}: no column is named {quoted(names[0])} among {', '.join(spelled.values())}; mend {key}."
        )
    return found


def _label_column(source: Source, file: ColumnFile, path: Location) -> tuple[str | None, list[str]]:
    """Without a column of a usual name, the ClassLabel with the most classes, and the others that could be meant."""
    found = _column(file, path, label_names(source), "source.columns.label" if "label" in source.own_columns else None)
    named = [name for name in file.schema.names if _class_names(file, name) and name not in source.keep]
    named.sort(key=lambda name: -len(_class_names(file, name) or ()))
    if found or named:
        return found or named[0], [] if found else named[1:]
    plain = [field.name for field in file.schema if pa.types.is_integer(field.type) or "string" in str(field.type)[:12]]
    return None, [name for name in plain if 1 < len(file.read(name).unique()) < max(3, sum(file.group_rows))]


def _texts(file: ColumnFile, column: str) -> pd.Series:
    """A list of labels is written as `cat|dog`."""
    values = file.read(column)
    values = values.flatten()[0] if pa.types.is_struct(values.type) else values
    if pa.types.is_nested(values.type):
        return pd.Series(["|".join(map(str, each or [])) for each in values.to_pylist()], dtype=str)
    texts: pd.Series = values.cast(pa.string()).fill_null("").to_pandas()
    return texts


def _splits(source: Source, file: ColumnFile, path: Location, label: str | None) -> pd.Series | None:
    own = source.own_columns.get("split")
    if column := _column(file, path, (own,) if own else _SPLIT_NAMES, None):
        return _texts(file, column).str.lower()
    for field in file.schema:
        small = pa.types.is_boolean(field.type) or pa.types.is_dictionary(field.type) or "string" in str(field.type)
        if small and field.name != label and not pa.types.is_nested(field.type):
            first = file.read(field.name)
            if (found := splits_in(field.name, first)) is not None:
                return found
    return None


def _rows(file: ColumnFile, shard: str, image: str) -> pd.DataFrame:
    """Parquet tells a value's length only by reading it, so the size of a row group is shared out."""
    counts = file.group_rows
    sizes = [size // max(count, 1) for size, count in zip(file.group_bytes(image), counts, strict=True)]
    locators = [f"{group} {row} {shard}" for group, count in enumerate(counts) for row in range(count)]
    named = image.removesuffix("bytes") + "path"
    has_names = image.endswith(".bytes") and named in _leaves(file)
    rows = pd.DataFrame(
        {"locator": locators, "size": np.repeat(sizes, counts), "group_rows": np.repeat(counts, counts)}
    )
    return rows.assign(name=_texts(file, named) if has_names else "")


def _kept(source: Source, file: ColumnFile) -> Iterator[tuple[str, pa.Array | None]]:
    for name in source.keep:
        first, *parts = [name] if name in file.schema.names else name.split(".")
        has_it = first in file.schema.names
        yield name, part_of(file.read(first), parts) if has_it else None


def _paths(rows: pd.DataFrame) -> list[str] | None:
    """The pictures' own names, if they tell them apart and are no signed URLs."""
    names = pd.Series([None if holds_secret(name) else inside(name) for name in rows["name"].tolist()])
    if names.isna().any():
        return None
    forms = (names, rows["split"] + "/" + names) if (rows["split"] != "").all() else (names,)
    return next((form.tolist() for form in forms if form.is_unique), None)


def list_entries(source: Source) -> Listing:
    shards, image, label = shards_of(source), None, None
    parts, kept = list[pd.DataFrame](), dict[str, list[pa.Table]]()
    names, folders = exported_classes(source, shards.root), dict[str, set[str]]()
    for shard, split in zip(shards.names, shard_splits(source, shards.names), strict=True):
        with open_columns(path := shards.root / shard) as file:
            refuse_too_many(source.path, sum(map(len, parts)) + sum(file.group_rows))
            if not sum(file.group_rows):
                continue
            image = image if image in _leaves(file) else _image_column(source, file, path)
            rows, (own, others) = _rows(file, shard, str(image)), _label_column(source, file, path)
            if own and (recorded := _class_names(file, own)):
                if names not in (None, recorded):
                    raise UserError(f"{path}: its classes differ from those of the shards before it; give one dataset.")
                names = recorded
            splits = _splits(source, file, path, own) if split in ("", "train") else None
            rows = rows.assign(label=_texts(file, own) if own else "", split=split if splits is None else splits)
            parts.append(rows.assign(mtime_ns=storage.stamp_of(path)))
            label = label or own
            folders.setdefault(split, set()).add(posixpath.dirname(shard))
            for name, column in _kept(source, file):
                values = pa.nulls(len(rows)) if column is None else as_kept(column, name, path)
                kept.setdefault(name, []).append(pa.table({name: values}))
    rows = pd.concat(parts, ignore_index=True)
    ids, classes = named_classes(source, rows["label"] if label else None, len(rows), names)
    paths = _paths(rows)
    made_up = entries_by_row(ids, classes, 0, 0)["path"] if paths is None else paths
    entries = rows.assign(path=made_up, class_id=ids, label=class_names(ids, classes))[COLUMNS]
    listing = Listing(entries, classes, _warnings(source, rows, folders), has_paths=paths is not None)
    for name, tables in kept.items():
        if not pa.types.is_null((column := pa.concat_tables(tables, promote_options="permissive")[0]).type):
            listing.kept[name] = as_kept(column, name, source.path)
    if label is None:
        return replace(listing, doubts=no_labels(source, source.path, "column", others))
    if others:
        listing.doubts.append(
            f"The classes are taken from {quoted(label)}, but {' or '.join(map(quoted, others))} could be meant. Name "
            f"one as source.columns.label: {setting(columns=source.columns | {'label': label})}."
        )
    return replace(listing, labels_from=f"the column {quoted(label)}", has_class_names=bool(names))


def _warnings(source: Source, rows: pd.DataFrame, folders: dict[str, set[str]]) -> list[str]:
    warnings = [
        f"{source.path}: the shards in {' and '.join(sorted(own)[:2])} are read as one split. If they are different "
        "versions of the dataset, give one of these folders as `images`."
        for split, own in folders.items()
        if split and len(own) > 1
    ][:1]
    if (largest := int((rows["size"] * rows["group_rows"]).max())) > _LARGE_GROUP_BYTES:
        warnings.append(
            f"{source.path} has a row group of {format_bytes(largest)}, which every job that needs one of its pictures "
            "reads from its start. Written with row_group_size=100, it would be read much faster."
        )
    return warnings


def pictures_of(source: Source, rows: pd.DataFrame) -> Generator[tuple[str, bytes | None], None, None]:
    """The locators and the pictures of these rows, in the source's order. Each row group is read once."""
    root, image, wanted = root_of(source.location), None, []
    for locator, stamp in zip(rows["locator"].tolist(), rows["mtime_ns"].tolist(), strict=True):
        group, row, shard = locator.split(" ", 2)
        wanted.append((shard, stamp, int(group), int(row)))
    for (shard, stamp), of_shard in groupby(sorted(wanted), lambda each: each[:2]):
        with open_columns(root / shard, stamp) as file:
            known = image in _leaves(file)
            image = image if known else _image_column(source, file, root / shard)
            for number, of_group in groupby(of_shard, lambda each: each[2]):
                batches, values, start = file.values(str(image), number), pa.array([]), 0
                for *_, place in of_group:
                    while place >= start + len(values):
                        start, values = start + len(values), next(batches)
                    yield f"{number} {place} {shard}", values[place - start].as_py()


@contextmanager
def open_reader(source: Source, rows: pd.DataFrame) -> Iterator[Read]:
    """A picture that arrives before it is asked for waits in a temporary file, so any order costs one pass."""
    early: dict[str, tuple[int, int]] = {}
    lock, failures = threading.Lock(), list[UserError]()

    def fetch(locator: str) -> bytes | None:
        if locator in early:
            return os.pread(spool.fileno(), *early.pop(locator))
        for found, content in pictures:
            if found == locator:
                return content
            early[found] = len(content or b""), spool.tell()
            spool.write(content or b"")
            spool.flush()
        raise failures[0]

    def read(entry: Entry) -> bytes:
        with lock:
            try:
                content = fetch(entry.locator)
            except UserError as error:
                failures.append(error)
                raise
        if not content:
            raise BrokenImageError("its row holds no bytes")
        return content

    with tempfile.TemporaryFile() as spool, closing(pictures_of(source, rows)) as pictures:
        yield read
