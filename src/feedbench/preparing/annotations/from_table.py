"""Records from a table: CSV, TSV, JSON Lines or Parquet."""

import numpy as np
import pandas as pd

from feedbench.loading.folders.rules import MAX_IMAGES
from feedbench.preparing.annotations.records import NO_TIME, Records, Request, as_rows
from feedbench.preparing.sources.config import RECORD_COLUMNS
from feedbench.preparing.sources.image_table import PATH_NAMES
from feedbench.tables.user import UserTable, read_user_table
from feedbench.tables.user_columns import quoted
from feedbench.units import counted

_COLUMNS = {**RECORD_COLUMNS, "path": (*PATH_NAMES, "stem", "image_stem"), "index": ("image_index", "idx")}


def _refuse_totals(table: UserTable) -> None:
    texts = {name: table.text(name) for name in ("path", "worker_id", "assignment_id") if name in table}
    alone = np.sum([text != "" for text in texts.values()], axis=0) == 1
    for name, text in texts.items():
        totals = alone & text.str.fullmatch(r"(?i)(grand )?(totals?|sum):?").to_numpy()
        table.refuse(name, totals, "remove this row of totals")


def _warnings(table: UserTable, rows: pd.DataFrame) -> list[str]:
    warnings = list(table.warnings)
    for name in ("worker_id", "assignment_id"):
        if (rounded := table.text(name).str.fullmatch(r"\d([.,]\d{1,5})?E\+\d\d").to_numpy()).any():
            row = int(rounded.argmax())
            warnings.append(
                f"{table.place(row)}: {quoted(table.header(name))} is {quoted(table.text(name).iloc[row])}, as a "
                "spreadsheet rounds a long number, so different identifiers may count as one. Import them as text."
            )
    if {"name", "index"} & set(rows) and (repeated := rows.duplicated() & (rows["assignment"] != "")).any():
        warnings.append(
            f"{table.place(int(repeated.argmax()))} repeats an earlier record ({counted(repeated.sum(), 'such row')}). "
            "Each counts again, in the worker tables and in a majority."
        )
    return warnings


def read_records(request: Request) -> Records:
    table = read_user_table(request.path, _COLUMNS, RECORD_COLUMNS, request.columns, request.text_encoding)
    image, names = {}, None
    _refuse_totals(table)
    if "index" in table:
        # Beside paths, it is needed only for a source that has none, and may have gaps.
        indices = table.numbers("index", np.nan if "path" in table else None)
        wrong = ~np.isnan(indices) & ((indices < 0) | (indices >= MAX_IMAGES) | (indices % 1 != 0))
        table.refuse("index", wrong, f"expected a whole number from 0 to {MAX_IMAGES - 1:,}")
        if not np.isnan(indices).any():
            image["index"] = indices.astype(np.int64)
    if "path" in table and not ("index" in request.columns and "path" not in request.columns and image):
        table.refuse("path", (table.text("path") == "").to_numpy(), "expected an image's path, file name or stem")
        image["name"], distinct = pd.factorize(table.text("path").str.replace("\\", "/").str.removeprefix("./"))
        names = pd.DataFrame({"name": distinct, "problem": ""})
    selected, time_ms = table.booleans("selected", default=False), table.numbers("estimateTime", NO_TIME)
    # Identifiers that were taken from an FFCV file may have kept their padding.
    workers, assignments = (table.text(name).str.rstrip("\0") for name in ("worker_id", "assignment_id"))
    rows = as_rows(selected, time_ms, workers, assignments, **image)
    return Records(rows, names, _warnings(table, rows), table.header("estimateTime"))
