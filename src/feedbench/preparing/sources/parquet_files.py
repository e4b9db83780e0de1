"""Parquet that holds the pictures, as Hugging Face publishes it. An entry's locator is `<row group> <row> <shard>`."""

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
import pyarrow.parquet as pq

from feedbench.buckets import Location
from feedbench.errors import UserError, one_line
from feedbench.loading.folders import suffixes
from feedbench.loading.folders.rules import refuse_too_many
from feedbench.loading.pictures.formats import BrokenImageError
from feedbench.preparing.sources import SOURCES, storage
from feedbench.preparing.sources.image_table import splits_in
from feedbench.preparing.sources.kept import as_kept, part_of
from feedbench.preparing.sources.labels import class_names, entries_by_row, label_names, named_classes, no_labels
from feedbench.preparing.sources.paths import inside
from feedbench.preparing.sources.protocol import COLUMNS, Entry, Listing, Read, Source
from feedbench.preparing.sources.shards import exported_classes, find_shards, root_of, shard_splits, shards_of
from feedbench.tables.user_columns import plain_name, quoted
from feedbench.units import format_bytes
from feedbench.urls import holds_secret

_ROWS_AT_ONCE = 32
_LARGE_GROUP_BYTES = 2**30
_SPLIT_NAMES = ("split", "subset")


@contextmanager
def _opened(path: Location, stamp: int | None = None) -> Iterator[pq.ParquetFile]:
    with storage.open_file(path, stamp) as file:
        try:
            yield pq.ParquetFile(file, buffer_size=2**20, pre_buffer=False)
        except (pa.ArrowException, OSError) as error:
            cause = f"the Parquet file is damaged or cut short ({one_line(error)})"
            raise UserError(f"{path}: {cause}; copy it again.") from None


def _values(file: pq.ParquetFile, column: str, groups: list[int]) -> Iterator[pa.Array]:
    for batch in file.iter_batches(_ROWS_AT_ONCE, groups, [column], use_threads=False):
        yield batch[0].flatten()[0] if pa.types.is_struct(batch[0].type) else batch[0]


def _image_columns(file: pq.ParquetFile) -> list[str]:
    """Columns of bytes that start with images. Hugging Face's `Image` may also hold only paths."""
    found, groups = [], list(range(file.num_row_groups))
    for column in file.schema:
        if (
            column.physical_type == "BYTE_ARRAY"
            and column.logical_type.type == "NONE"
            and not column.max_repetition_level
        ):
            is_image = column.path.endswith(".bytes") or plain_name(column.path) in ("image", "img", "imagebytes")
            heads = [
                value[:12] for value in next(_values(file, column.path, groups), pa.array([])).to_pylist() if value
            ]
            if heads and (is_image or any(map(suffixes.starts_like_an_image, heads))):
                found.append(column.path)
    return found


def _image_column(source: Source, file: pq.ParquetFile, path: Location) -> str:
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
        with _opened(shards.root / name) as file:
            if file.metadata.num_rows:
                return bool(_image_columns(file))
    return False


def _class_names(file: pq.ParquetFile, column: str) -> list[str] | None:
    with suppress(KeyError, TypeError, ValueError):
        features = json.loads((file.schema_arrow.metadata or {})[b"huggingface"])["info"]["features"]
        return [str(name) for name in features[column]["names"]]
    return None


def _column(file: pq.ParquetFile, path: Location, names: tuple[str, ...], key: str | None) -> str | None:
    """The first of `names` that the file has. With a `key`, the user gave the name."""
    spelled = {plain_name(name): name for name in file.schema_arrow.names}
    found = next((spelled[plain] for plain in map(plain_name, names) if plain in spelled), None)
    if found is None and key:
        raise UserError(
            f"{path}: no column is named {quoted(names[0])} among {', '.join(spelled.values())}; mend {key}."
        )
    return found


def _label_column(source: Source, file: pq.ParquetFile, path: Location) -> str | None:
    found = _column(file, path, label_names(source), "source.columns.label" if "label" in source.own_columns else None)
    named = [name for name in file.schema_arrow.names if _class_names(file, name) and name not in source.keep]
    return found or (named[0] if len(named) == 1 else None)


def _texts(file: pq.ParquetFile, column: str) -> pd.Series:
    """A list of labels is written as `cat|dog`."""
    values = file.read([column])[0].combine_chunks()
    values = values.flatten()[0] if pa.types.is_struct(values.type) else values
    if pa.types.is_nested(values.type):
        return pd.Series(["|".join(map(str, each or [])) for each in values.to_pylist()], dtype=str)
    texts: pd.Series = values.cast(pa.string()).fill_null("").to_pandas()
    return texts


def _splits(source: Source, file: pq.ParquetFile, path: Location, label: str | None) -> pd.Series | None:
    own = source.own_columns.get("split")
    if column := _column(file, path, (own,) if own else _SPLIT_NAMES, None):
        return _texts(file, column).str.lower()
    for field in file.schema_arrow:
        small = pa.types.is_boolean(field.type) or pa.types.is_dictionary(field.type) or "string" in str(field.type)
        if small and field.name != label and not pa.types.is_nested(field.type):
            first = file.read([field.name])[0].combine_chunks()
            if (found := splits_in(field.name, first)) is not None:
                return found
    return None


def _rows(file: pq.ParquetFile, shard: str, image: str) -> pd.DataFrame:
    """Parquet tells a value's length only by reading it, so the size of a row group is shared out."""
    at = [column.path for column in file.schema].index(image)
    groups = [file.metadata.row_group(number) for number in range(file.num_row_groups)]
    counts = [group.num_rows for group in groups]
    sizes = [group.column(at).total_uncompressed_size // max(group.num_rows, 1) for group in groups]
    locators = [f"{group} {row} {shard}" for group, count in enumerate(counts) for row in range(count)]
    named = image.removesuffix("bytes") + "path"
    has_names = image.endswith(".bytes") and named in (column.path for column in file.schema)
    rows = pd.DataFrame(
        {"locator": locators, "size": np.repeat(sizes, counts), "group_rows": np.repeat(counts, counts)}
    )
    return rows.assign(name=_texts(file, named) if has_names else "")


def _kept(source: Source, file: pq.ParquetFile) -> Iterator[tuple[str, pa.Array | None]]:
    for name in source.keep:
        first, *parts = [name] if name in file.schema_arrow.names else name.split(".")
        has_it = first in file.schema_arrow.names
        yield name, part_of(file.read([first])[0].combine_chunks(), parts) if has_it else None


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
        with _opened(path := shards.root / shard) as file:
            refuse_too_many(source.path, sum(map(len, parts)) + file.metadata.num_rows)
            if not file.metadata.num_rows:
                continue
            image = image if image in (column.path for column in file.schema) else _image_column(source, file, path)
            rows, own = _rows(file, shard, str(image)), _label_column(source, file, path)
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
        doubts = no_labels(source, "column")
        return replace(listing, doubts=doubts)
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
        with _opened(root / shard, stamp) as file:
            known = image in (column.path for column in file.schema)
            image = image if known else _image_column(source, file, root / shard)
            for number, of_group in groupby(of_shard, lambda each: each[2]):
                batches, values, start = _values(file, str(image), [number]), pa.array([]), 0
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
