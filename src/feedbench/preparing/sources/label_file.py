"""`source.labels`: files that give the images labels, splits or columns to keep, by their names or by their order."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from feedbench.errors import UserError
from feedbench.loading.folders import suffixes
from feedbench.loading.folders.rules import setting
from feedbench.loading.folders.splits import holds_out, role_of, split_word
from feedbench.preparing.sources import coco, storage
from feedbench.preparing.sources.image_table import Facts, facts_of, label_candidates, read_image_table
from feedbench.preparing.sources.joining import aligned, joined, match_rows
from feedbench.preparing.sources.label_arrays import holds_arrays, label_arrays
from feedbench.preparing.sources.labels import is_named_like_labels, labels_of_array
from feedbench.preparing.sources.protocol import Listing, Source
from feedbench.tables.user import UserTable
from feedbench.tables.user_columns import quoted
from feedbench.units import counted

# As in setid.mat of Oxford's flowers.
_ROW_LISTS = {"train": r"tra?i?n", "val": r"val", "test": r"te?st"}


class WhichColumnError(UserError):
    """The file names no labels, but has columns or arrays that could be."""

    def __init__(self, path: Path, candidates: list[str]) -> None:
        names = " or ".join(map(quoted, candidates[:12]))
        cure = f"name one as source.columns.label: {setting(columns={'label': candidates[0]})}"
        super().__init__(f"{path}: no column is named as the labels, which could be {names}; {cure}.")
        self.candidates = candidates


def _as_parquet(table: pa.Table) -> bytes:
    pq.write_table(table, stream := pa.BufferOutputStream())
    return bytes(stream.getvalue())


def _rows_in_order(listing: Listing, path: Path, count: int) -> np.ndarray:
    """Each entry's row or -1, for a file with a row for each image, or for each of the split that it is named after."""
    entries, role = listing.entries, role_of(path.name)
    inside = (
        np.ones(len(entries), bool) if count == len(entries) else (entries["split"].map(role_of) == role).to_numpy()
    )
    if inside.sum() != count:
        raise UserError(f"{path}: it has {counted(count, 'row')} for {len(entries):,} pictures; expected one each.")
    names = entries["path"][inside].tolist() if listing.has_paths else []
    if len({name.rpartition("/")[0] for name in names}) == 1:
        by_number = sorted(names, key=lambda name: re.sub(r"\d+", lambda digits: digits[0].zfill(20), name))
        if pair := next((each for each in zip(names, by_number, strict=True) if each[0] != each[1]), None):
            raise UserError(
                f"{path}: it does not name the images, and either {pair[0]} or {pair[1]} could come first; give a "
                "table with the columns path and label."
            )
    return np.where(inside, inside.cumsum() - 1, -1)


def _splits_of_rows(arrays: dict[str, np.ndarray], count: int) -> pd.Series | None:
    """From lists of row numbers that are named after the splits, and share out the rows."""
    lists = {role: own for role, start in _ROW_LISTS.items() for name, own in arrays.items() if re.match(start, name)}
    rows = np.concatenate([own.ravel() for own in lists.values()]) if holds_out(lists) else np.zeros(0)
    if rows.dtype.kind not in "iu" or not any(np.array_equal(np.sort(rows), np.arange(count) + at) for at in (0, 1)):
        return None
    return pd.Series(np.repeat(list(lists), [own.size for own in lists.values()])[np.argsort(rows)], dtype=str)


def _of_arrays(source: Source, listing: Listing, path: Path, arrays: dict[str, np.ndarray]) -> tuple[Facts, np.ndarray]:
    count, own = len(listing.entries), source.columns.get("label", "").strip("/")
    if (splits := _splits_of_rows(arrays, count)) is not None:
        return Facts(None, "", splits, {}), _rows_in_order(listing, path, count)
    fitting = [name for name, values in arrays.items() if count in (*values.shape[:1], values.size)] or list(arrays)
    found = [own] if own in arrays else [] if own else list(filter(is_named_like_labels, fitting)) or fitting
    if len(found) != 1:
        raise (
            WhichColumnError(path, found or fitting) if fitting else UserError(f"{path}: it holds no array of labels.")
        )
    values = arrays[found[0]]
    rows = (
        count if count in values.shape else max(values.shape, default=1) if values.size in values.shape else len(values)
    )
    labels = pd.Series(labels_of_array(values, rows, str(path))).astype(str)
    return Facts(labels, path.name, None, {}), _rows_in_order(listing, path, rows)


def _folder_of(source: Source, listing: Listing, table: UserTable) -> str:
    """The file's own folder in the source, if its paths start there."""
    folder = str(table.path.parent.relative_to(source.path)) if table.path.is_relative_to(source.path) else ""
    return folder if (listing.entries["path"] == f"{folder}/{table.text('path').iloc[0]}").any() else ""


def _read(source: Source, listing: Listing, path: Path, content: bytes | None) -> tuple[Facts, np.ndarray]:
    """What the file says, and each entry's row in it or -1."""
    if holds_arrays(path, storage.read_range(path, 0, 8) if content is None else content[:8]):
        arrays = label_arrays(path, content)
        files = [
            name for name, each in arrays.items() if each.size and str(each.flat[0]).lower().endswith(suffixes.IMAGES)
        ]
        if not files:
            return _of_arrays(source, listing, path, arrays)
        names = {files[0]: "path", "test": "is_test"}
        content = _as_parquet(
            pa.table(
                {names.get(name, name): each for name, each in arrays.items() if each.shape == arrays[files[0]].shape}
            )
        )
    elif coco.is_coco(path, content):
        content = _as_parquet(coco.as_table(source, path, content))
        source = replace(source, columns={})
    table = read_image_table(source, path, source.columns, content, needs_paths=listing.has_paths)
    facts = facts_of(source, table)
    listing.warnings.extend(table.warnings)
    # train.csv beside class folders may be no more than a split, whatever else it has.
    is_split = len(listing.classes) > 1 and role_of(path.name) and (listing.entries["class_id"] >= 0).all()
    says_nothing = facts.labels is None and facts.splits is None and not facts.kept
    if says_nothing and not is_split and (candidates := label_candidates(table)):
        raise WhichColumnError(path, candidates)
    if table.names == ["path"] and table.text("path").duplicated().any() and table.text("path").str.isdecimal().all():
        facts = Facts(table.text("path"), path.name, None, {})  # They are no ids, but a class number for each image.
    elif listing.has_paths:
        rows, warnings = match_rows(table, listing.entries, _folder_of(source, listing, table))
        listing.warnings.extend(warnings)
        return facts, rows
    return facts, _rows_in_order(listing, path, len(table))


def _merged(earlier: pd.Series | None, later: pd.Series | None) -> pd.Series | None:
    return later if earlier is None else earlier if later is None else earlier.where(earlier != "", later)


def with_label_files(
    source: Source, listing: Listing, paths: Sequence[Path], contents: Mapping[Path, bytes] | None = None
) -> Listing:
    """`contents` stands in for files. Lists that are named after splits, as train.txt and val.txt are, make those."""
    listing = replace(listing, warnings=list(listing.warnings), doubts=list(listing.doubts))
    whole, origins = Facts(None, "", None, {}), []
    several = len({split_word(path.name) for path in paths} - {""}) > 1
    for path in paths:
        facts, rows = _read(source, listing, path, (contents or {}).get(path))
        bare = facts.labels is None and not facts.kept
        facts = aligned(facts, rows)
        if facts.splits is None and split_word(path.name) and (several or bare):
            facts = replace(facts, splits=pd.Series(np.where(rows >= 0, split_word(path.name), ""), dtype=str))
        elif facts.splits is None and bare:
            raise UserError(f"{path}: it holds neither labels nor splits, nor any column of source.keep.")
        labels = _merged(whole.labels, facts.labels)
        if (
            labels is not None
            and facts.labels is not None
            and (other := (facts.labels != "") & (facts.labels != labels)).any()
        ):
            image = listing.entries["path"][other].iloc[0]
            raise UserError(f"{path}: an earlier file of source.labels gives {image} another label; give it one.")
        kept = dict(whole.kept)
        for name, column in facts.kept.items():
            cells = zip(kept.get(name, column).to_pylist(), column.to_pylist(), strict=True)
            kept[name] = pa.array([b if a is None else a for a, b in cells]) if name in kept else column
        origins += [facts.labels_from] * (facts.labels is not None)
        whole = Facts(labels, " and ".join(origins), _merged(whole.splits, facts.splits), kept)
    # MATLAB counts from 1.
    from_one = any(path.suffix.lower() == ".mat" for path in paths) and not source.numbering
    return joined(replace(source, numbering="dense") if from_one else source, listing, whole)
