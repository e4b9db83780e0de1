"""A table of paths and labels as a source. An entry's locator is its file, where that is not the root and `path`."""

import os
import posixpath
import stat
import unicodedata
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pandas as pd

from feedbench.preparing.sources.config import RECORD_COLUMNS
from feedbench.preparing.sources.folder import read_listed_file
from feedbench.preparing.sources.labels import LABEL_NAMES, class_names, class_number, number_classes
from feedbench.preparing.sources.protocol import Entry, Listing, Read, Source, refuse_too_many
from feedbench.tables.user import UserTable, read_user_table
from feedbench.tables.user_columns import plain_name, quoted
from feedbench.tables.user_values import MISSING
from feedbench.units import counted

PATH_NAMES = ("image_path", "file_path", "relative_path", "file_name", "image_name", "file", "image")
# `class_id` comes later here than among the label's names, so it is the label where there is no other.
_NUMBER_NAMES = ("label_id", "class_idx", "class_index", "category_id", "class_id")
_COLUMNS = {
    "path": PATH_NAMES,
    "label": LABEL_NAMES[1:],
    "class_number": _NUMBER_NAMES,
    "split": ("subset",),
    **RECORD_COLUMNS,
}


def root_of(source: Source) -> Path:
    return Path(source.options.get("root") or Path(source.path).parent)


def file_of(source: Source, entry: Entry) -> Path:
    return Path(entry.locator) if entry.locator else root_of(source) / entry.path


def _size_and_time(file: str) -> tuple[int, int]:
    try:
        found = os.stat(file)  # noqa: PTH116 (a Path for each of a million files takes longer than the call)
    except (OSError, ValueError):
        return -1, 0
    return (found.st_size, found.st_mtime_ns) if stat.S_ISREG(found.st_mode) else (-1, 0)


def _find_file(root: str, name: str) -> str:
    """macOS writes an accent as two characters and other systems as one, so a table and a disk may differ."""
    if not name.isascii():
        forms = (name, unicodedata.normalize("NFC", name), unicodedata.normalize("NFD", name))
        name = next((form for form in forms if _size_and_time(posixpath.join(root, form))[0] >= 0), name)
    return posixpath.normpath(posixpath.join(root, name))


def _splits(table: UserTable) -> pd.Series | str:
    if "split" not in table or (table.text("split") == "").all():
        return ""
    splits = table.text("split").str.lower()
    table.refuse("split", ~splits.str.fullmatch(r"[a-z0-9][a-z0-9_-]{0,39}").to_numpy(), "expected a name like train")
    return splits


def _relative_paths(files: list[str], root: str) -> list[str]:
    """Paths that are unique and never lead upwards, since the stores keep each picture under its path."""
    folders = {file.rpartition("/")[0] or "/" for file in files}
    top = root if posixpath.commonpath([root, *folders]) == root else posixpath.commonpath(folders)
    paths = [file.lstrip("/").removeprefix(top.lstrip("/")).lstrip("/") for file in files]
    taken, seen = set(paths), Counter[str]()
    for row, path in enumerate(paths if len(taken) < len(paths) else []):
        seen[path] += 1
        stem, suffix = posixpath.splitext(path)
        while seen[path] > 1 and paths[row] in taken:
            paths[row] = f"{stem}~{seen[path]}{suffix}"
            seen[path] += paths[row] in taken
        taken.add(paths[row])
    return paths


def _label_warnings(table: UserTable, class_ids: np.ndarray, classes: list[str]) -> list[str]:
    if "label" not in table:
        return [f"{table.path} has no label column, so it is one class; see source.columns."]
    warnings, first = [], dict[str, str]()
    if (class_ids < 0).any():
        row, count = int((class_ids < 0).argmax()), int((class_ids < 0).sum())
        warnings.append(f"{table.place(row)} has no label ({counted(count, 'such row')}).")
    words = [number for number, name in enumerate(classes) if class_number(name) is None]
    among_numbers = 0 < 2 * len(words) < len(classes)
    if odd := words if among_numbers else [number for number in words if classes[number].lower() in MISSING]:
        row = int(np.isin(class_ids, odd).argmax())
        effect = "is no whole number, so all labels are names and get new numbers" if among_numbers else "is a class"
        warnings.append(
            f"{table.place(row)}: the label {quoted(classes[class_ids[row]])} {effect}. For no label, empty the cell."
        )
    if "class_number" in table:
        codes, given = pd.factorize(table.text("class_number"))
        numbers = np.array([class_number(text) for text in given], float)[codes]
        if (other := (numbers >= 0) & (numbers != class_ids)).any():
            row, header = int(other.argmax()), quoted(table.header("class_number"))
            warnings.append(
                f"{table.place(row)}: by its label this is class {class_ids[row]}, and by {header} class "
                f"{numbers[row]:.0f}. The label counts; for those numbers, set source.columns.label to {header}."
            )
    twins = [(twin, name) for name in classes if (twin := first.setdefault(plain_name(name) or name, name)) != name]
    if twins:
        warnings.append(
            f"{table.path}: the labels {' and '.join(map(quoted, twins[0]))} differ only in letter case or "
            f"punctuation ({counted(len(twins), 'such pair')}). They are read as different classes."
        )
    return warnings


def list_entries(source: Source) -> Listing:
    table = read_user_table(Path(source.path), _COLUMNS, ["path"], source.options.get("columns"))
    refuse_too_many(source, len(table))
    root, named = str(root_of(source)), table.text("path").str.replace("\\", "/")
    table.refuse("path", (named == "").to_numpy(), "expected the path of an image")
    class_ids, classes = number_classes(source, table.text("label") if "label" in table else None, len(table))
    files = [_find_file(root, name) for name in named.tolist()]
    rows = pd.DataFrame({"file": files, "class_id": class_ids, "split": _splits(table)})
    fields = [name for name in RECORD_COLUMNS if name in table]
    if len(fields) == len(RECORD_COLUMNS):
        # A row is a record, and an image may have several. One about another class must not vote on this one.
        if "label" in table:
            other = rows["class_id"] != rows.groupby("file", sort=False)["class_id"].transform("first")
            table.refuse("label", other.to_numpy(), "an earlier record gives this file another; give it one label")
        rows = rows.drop_duplicates(ignore_index=True)
        files = rows["file"].tolist()
    sizes, times = np.array([_size_and_time(file) for file in files], np.int64).T
    if (sizes < 0).all():
        raise table.error("path", 0, f"none of the table's files is found from {root}; set source.root to their folder")

    paths, inside = _relative_paths(files, root), root.rstrip("/") + "/"
    entries = rows.assign(
        path=paths,
        label=class_names(rows["class_id"].to_numpy(), classes),
        locator=["" if file == inside + path else file for file, path in zip(files, paths, strict=True)],
        size=sizes,
        mtime_ns=times,
    )
    warnings = _label_warnings(table, class_ids, classes)
    if len(repeated := rows.loc[rows.duplicated("file"), "file"]):
        warnings.append(
            f"{source.path} names a file again in {counted(len(repeated), 'row')}, such as {repeated.iloc[0]}. Each "
            "row is a sample, and the manifest adds ~2 and so on to the later names."
        )
    return Listing(entries[list(Entry._fields)], classes, warnings, record_fields=fields)


@contextmanager
def open_reader(source: Source) -> Iterator[Read]:
    yield lambda entry: read_listed_file(file_of(source, entry), entry)
