"""What a table says about images: which they are, their labels and splits, and the columns to keep."""

import re
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from feedbench.buckets import Location, Url
from feedbench.errors import UserError
from feedbench.loading.folders import suffixes
from feedbench.loading.folders.rules import setting
from feedbench.loading.folders.splits import holds_out, role_of
from feedbench.preparing.sources.config import RECORD_COLUMNS
from feedbench.preparing.sources.kept import as_kept, from_text, part_of
from feedbench.preparing.sources.labels import label_names
from feedbench.preparing.sources.protocol import Source
from feedbench.tables.user import UserTable, read_user_table
from feedbench.tables.user_columns import plain_name, quoted
from feedbench.tables.user_values import FALSE, TRUE
from feedbench.units import counted

PATH_NAMES = ("image_path", "file_path", "relative_path", "file_name", "image_name", "file", "image")
_MORE_PATH_NAMES = ("file_paths", "img_path", "img_filename", "img_name", "img", "image_id", "img_id", "id")
# `class_id` comes later here than among the label's names, so it is the label where there is no other.
_NUMBER_NAMES = ("label_id", "class_idx", "class_index", "category_id", "class_id")
_MOST_SPLITS = 6
# A bare `train` may be a class among one-hot columns.
_FLAG = re.compile(r"is(?P<split>train|val|test)(ing|id|idation)?(set|image)?")


@dataclass(frozen=True)
class Facts:
    """What is said of some images, with a row for each."""

    labels: pd.Series | None
    labels_from: str
    splits: pd.Series | None
    kept: dict[str, pa.Array]


def read_image_table(
    source: Source, path: Location, own: dict[str, str], content: bytes | None = None, needs_paths: bool = True
) -> UserTable:
    """With `source.labels` there are two tables, so either may lack the user's name for the path or the split."""
    columns = {"path": (*PATH_NAMES, *_MORE_PATH_NAMES), "split": ("subset",), **RECORD_COLUMNS}
    if "label" in own or "label" in label_names(source):
        numbers = tuple(name for name in _NUMBER_NAMES if name not in source.keep)
        columns |= {"label": label_names(source)[1:], "class_number": numbers}
    mapped = {role: name for role, name in own.items() if not source.labels or role == "label"}
    columns |= {role: (name, *columns[role]) for role, name in own.items() if role in columns and role not in mapped}
    required = ["path"] if needs_paths else []
    table = read_user_table(
        Path(path.name) if isinstance(path, Url) else path,
        columns,
        required,
        mapped,
        source.text_encoding,
        content=content,
        file_suffixes=(*suffixes.IMAGES, *suffixes.UNSUPPORTED),
    )
    return _with_roles(source, table) if table.headerless else table


def _with_roles(source: Source, table: UserTable) -> UserTable:
    """Finds the label, or the split, among the columns of a list that has no header."""
    kept, spare = set(map(plain_name, source.keep)), _spare_columns(table)
    columns = {name: pd.Series(each.to_pandas()) for name, each in spare.items() if plain_name(name) not in kept}
    if len(columns) == 1 and "split" not in table and re.search("split|partition", table.path.name, re.IGNORECASE):
        return table.using("split", *columns)
    before = table.names[: table.names.index(table.header("path"))] if "path" in table else []
    ids = [
        name for name in before if name in columns and columns[name].is_unique and columns[name].str.isdecimal().all()
    ]
    found = [name for name in columns if name not in ids and splits_in(name, spare[name]) is None]
    if "label" in table or not found:
        return table
    texts = [name for name in found if pd.to_numeric(columns[name].replace("", None), errors="coerce").isna().all()]
    groups = {name: pd.factorize(columns[name])[0] for name in found}
    if texts == found[:1] or all(np.array_equal(each, groups[found[0]]) for each in groups.values()):
        return table.using("label", found[0])
    chosen = texts[0] if len(texts) == 1 else found[0]
    others = ", ".join(
        f'"{name}" ({counted(columns[name].nunique(), "value")})' for name in found[:9] if name != chosen
    )
    warning = (
        f'{table.path} has no header, and "{chosen}" ({counted(columns[chosen].nunique(), "value")}) is read as the '
        f"label, but it could also be {others}. Name the one that you mean as source.columns.label: "
        f"{setting(columns={'label': chosen})}."
    )
    return table.using("label", chosen, warning)


def label_candidates(table: UserTable) -> list[str]:
    """The columns that serve as nothing else, and could be classes. Those with the fewest values come first."""
    if table.headerless:
        return []
    counts = {name: len(pc.unique(texts)) for name, each in _spare_columns(table).items() if (texts := _as_text(each))}
    return sorted((name for name in counts if counts[name] > 1), key=lambda name: counts[name])


def _as_text(column: pa.Array) -> pa.Array | None:
    with suppress(pa.ArrowException):
        return pc.utf8_lower(column.cast(pa.string()).fill_null(""))
    return None


def splits_in(name: str, column: pa.Array) -> pd.Series | None:
    """The splits, if a column's values name them, or if it is a flag such as `is_valid`."""
    if (texts := _as_text(column)) is None:
        return None
    values = set(pc.unique(texts).to_pylist()) - {""}
    if len(values) <= _MOST_SPLITS and holds_out(values) and all(map(role_of, values)):
        return texts.to_pandas().replace("", "unsplit")
    flag = _FLAG.fullmatch(plain_name(name))
    if flag is None or not values <= {*TRUE, *FALSE}:
        return None
    marked, split = texts.to_pandas().isin(TRUE), flag["split"]
    # An `is_valid` that marks most rows says that they are sound.
    if marked.all() or not marked.any() or (split == "val" and marked.mean() > 0.5):
        return None
    return pd.Series(np.where(marked, split, "test" if split == "train" else "train"))


def _spare_columns(table: UserTable) -> dict[str, pa.Array]:
    """Those that serve as nothing else. One that cannot be read is no reason to stop, as nobody asked for it."""
    roles = [role for role in ("path", "label", "split", "class_number", *RECORD_COLUMNS) if role in table]
    columns = {}
    for name in table.names:
        if name and name not in map(table.header, roles):
            with suppress(UserError):
                columns[name] = table.values(name)
    return columns


def _splits(table: UserTable, spare: dict[str, pa.Array]) -> pd.Series | None:
    if "split" not in table:
        return next((found for each in spare.items() if (found := splits_in(*each)) is not None), None)
    splits = table.text("split").str.lower()
    if (splits == "").all():
        return None
    table.refuse("split", ~splits.str.fullmatch(r"[a-z0-9][a-z0-9_-]{0,39}").to_numpy(), "expected a name like train")
    return splits


def _one_hot(table: UserTable, spare: dict[str, pa.Array]) -> pd.Series | None:
    """Each row's label is the column that holds its 1. A row with several gets them all, as `cat|dog`."""
    marks = {}
    for name, column in spare.items():
        texts = None if _FLAG.fullmatch(plain_name(name)) else _as_text(column)
        if texts is not None and set(pc.unique(texts).to_pylist()) <= {"0", "1", "0.0", "1.0"}:
            marks[name] = pc.starts_with(texts, "1").to_numpy(zero_copy_only=False)
    if len(marks) < 2 or "selected" in table or 2 * np.any(list(marks.values()), axis=0).sum() <= len(table):
        return None
    patterns, rows = np.unique(np.stack(list(marks.values()), axis=1), axis=0, return_inverse=True)
    labels = np.array(["|".join(np.array(list(marks))[pattern]) for pattern in patterns])
    return pd.Series(labels[rows.ravel()], dtype=str)


def _kept(source: Source, table: UserTable) -> dict[str, pa.Array]:
    kept, names = {}, {plain_name(name): name for name in table.names}
    is_text = {".json", ".jsonl", ".ndjson", ".parquet"}.isdisjoint(map(str.lower, table.path.suffixes))
    for wanted in source.keep:
        first, *parts = [wanted] if plain_name(wanted) in names else wanted.split(".")
        header = first if first in table.names else names.get(plain_name(first))
        if header is not None and (column := part_of(table.values(header), parts)) is not None:
            column = as_kept(column, wanted, table.path)
            kept[wanted] = as_kept(from_text(column), wanted, table.path) if is_text else column
    return kept


def facts_of(source: Source, table: UserTable) -> Facts:
    spare = {} if "label" in table and "split" in table else _spare_columns(table)
    kept = set(map(plain_name, source.keep))
    if "label" in table:
        labels, origin = table.text("label"), f"the column {quoted(table.header('label'))} of {table.path.name}"
        return Facts(labels, origin, _splits(table, spare), _kept(source, table))
    hot = _one_hot(table, {name: column for name, column in spare.items() if plain_name(name) not in kept})
    return Facts(hot, f"the one-hot columns of {table.path.name}", _splits(table, spare), _kept(source, table))
