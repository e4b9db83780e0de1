"""A table or a list of paths and labels as a source."""

import numpy as np
import pandas as pd
import pyarrow as pa

from feedbench.buckets import Location, Url
from feedbench.errors import UserError
from feedbench.loading.folders.numbering import class_number
from feedbench.loading.folders.rules import refuse_too_many
from feedbench.preparing.sources import storage
from feedbench.preparing.sources.config import RECORD_COLUMNS
from feedbench.preparing.sources.image_table import facts_of, label_candidates, read_image_table
from feedbench.preparing.sources.labels import no_labels, number_classes
from feedbench.preparing.sources.listed_files import (
    entries_of_files,
    find_files,
    open_files,
    root_of,
    with_splits_of_paths,
)
from feedbench.preparing.sources.path_labels import with_classes_of_folders
from feedbench.preparing.sources.protocol import Listing, Source
from feedbench.tables.user import UserTable
from feedbench.tables.user_columns import plain_name, quoted
from feedbench.tables.user_values import MISSING
from feedbench.units import counted

open_reader = open_files


def recognises(path: Location) -> bool:
    """Any other file is tried as a table, whose reader says what it expected."""
    if not storage.is_file(path):
        raise UserError(f"{path}: a pattern may only name archives, or Parquet files that hold the pictures.")
    return True


def _downloaded(path: Location) -> bytes | None:
    return path.read(stamp=storage.stamp_of(path)) if isinstance(path, Url) else None


def _label_warnings(source: Source, table: UserTable, class_ids: np.ndarray, classes: list[str]) -> list[str]:
    warnings, first = [], dict[str, str]()
    if (class_ids < 0).any():
        row, count = int((class_ids < 0).argmax()), int((class_ids < 0).sum())
        negative = "label" in table and table.text("label").iloc[row].startswith("-") and not source.numbering
        cure = " If that number is a class, set source.numbering to sorted." * negative
        warnings.append(
            f"{table.place(row)} has no label ({counted(count, 'such row')}), and is unlabelled (-1).{cure}"
        )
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
    if twins and any(map(str.isalpha, twins[0][0])):
        warnings.append(
            f"{table.path}: the labels {' and '.join(map(quoted, twins[0]))} differ only in letter case or "
            f"punctuation ({counted(len(twins), 'such pair')}). They are read as different classes."
        )
    return warnings


def list_entries(source: Source) -> Listing:
    table = read_image_table(source, path := source.location, source.own_columns, _downloaded(path))
    refuse_too_many(source.path, len(table))
    table.refuse("path", (table.text("path") == "").to_numpy(), "expected the path of an image")
    facts = facts_of(source, table)
    class_ids, classes = number_classes(source, facts.labels, len(table))
    rows, warnings = find_files(source, table.text("path").tolist(), facts.labels)
    warnings += table.warnings
    if (rows["size"] < 0).all():
        cure = f"none of the table's files is found from {root_of(source)}; set source.root to their folder"
        raise UserError(" ".join([str(table.error("path", 0, cure)), *table.warnings]))
    rows = rows.assign(class_id=class_ids, split="" if facts.splits is None else facts.splits)
    fields = [name for name in RECORD_COLUMNS if name in table]
    if len(fields) == len(RECORD_COLUMNS):
        # A row is a record, and an image may have several. One about another class must not vote on this one.
        if "label" in table:
            other = rows["class_id"] != rows.groupby("file", sort=False)["class_id"].transform("first")
            table.refuse("label", other.to_numpy(), "an earlier record gives this file another; give it one label")
        rows = rows.drop_duplicates()
    kept = {name: column.take(pa.array(rows.index)) for name, column in facts.kept.items()}
    entries = entries_of_files(source, rows.reset_index(drop=True), classes)
    if facts.splits is None:
        entries, assumed = with_splits_of_paths(source, entries)
        warnings += assumed
    if len(repeated := rows.loc[rows.duplicated("file"), "file"]):
        warnings.append(
            f"{source.path} names a file again in {counted(len(repeated), 'row')}, such as {repeated.iloc[0]}. Each "
            "row is a sample, and the manifest adds ~2 and so on to the later names."
        )
    if facts.labels is None:
        candidates = label_candidates(table)
        doubts = no_labels(source, source.path, "column", candidates)
        listing = Listing(entries, classes, warnings, record_fields=fields, doubts=doubts, kept=kept)
        by_folders = with_classes_of_folders(source, listing) if doubts and not source.class_depth else None
        if by_folders and candidates:
            doubts[0] += " If the folders in the paths are the classes, set source.class_depth to -1."
        return by_folders if by_folders and not candidates else listing
    doubts = _label_warnings(source, table, class_ids, classes)
    return Listing(entries, classes, warnings, True, fields, facts.labels_from, doubts, kept=kept)
