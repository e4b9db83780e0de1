"""Records from a table: CSV, TSV, JSON Lines or Parquet."""

import numpy as np
import pandas as pd

from feedbench.annotations.records import NO_TIME, Records, Request, as_rows
from feedbench.config.annotations import RECORD_COLUMNS
from feedbench.datasets.sources import MAX_IMAGES
from feedbench.datasets.table import PATH_NAMES
from feedbench.tables.user import read_user_table

_COLUMNS = {**RECORD_COLUMNS, "path": (*PATH_NAMES, "stem", "image_stem"), "index": ("image_index", "idx")}


def read_records(request: Request) -> Records:
    table = read_user_table(request.path, _COLUMNS, RECORD_COLUMNS, request.columns)
    image, names = {}, None
    if "index" in table:
        # Beside paths, it is needed only for a source that has none, and may have gaps.
        indices = table.numbers("index", np.nan if "path" in table else None)
        wrong = ~np.isnan(indices) & ((indices < 0) | (indices >= MAX_IMAGES) | (indices % 1 != 0))
        table.refuse("index", wrong, f"expected a whole number from 0 to {MAX_IMAGES - 1:,}")
        if not np.isnan(indices).any():
            image["index"] = indices.astype(np.int64)
    if "path" in table and not ("index" in request.columns and "path" not in request.columns and image):
        table.refuse("path", (table.text("path") == "").to_numpy(), "expected an image's path, file name or stem")
        totals = table.text("path").str.fullmatch(r"(?i)(grand )?(totals?|sum):?") & (table.text("worker_id") == "")
        table.refuse("path", totals.to_numpy(), "remove this row of totals")
        image["name"], distinct = pd.factorize(table.text("path"))
        names = pd.DataFrame({"name": distinct, "problem": ""})
    selected, time_ms = table.booleans("selected", default=False), table.numbers("estimateTime", NO_TIME)
    return Records(as_rows(selected, time_ms, table.text("worker_id"), table.text("assignment_id"), **image), names)
