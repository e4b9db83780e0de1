"""`source.labels`: a table that names the images, or a table or an array with a row for each."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

from feedbench.errors import UserError, one_line
from feedbench.preparing.sources import storage
from feedbench.preparing.sources.image_table import Facts, facts_of, read_image_table
from feedbench.preparing.sources.joining import aligned, joined, match_rows
from feedbench.preparing.sources.labels import labels_of_array
from feedbench.preparing.sources.protocol import Listing, Source, format_of
from feedbench.units import counted


def _array(path: Path, name: str | None) -> np.ndarray:
    if format_of(path) == "hdf5":
        from feedbench.preparing.sources.hdf5_arrays import label_array  # Only such a file needs h5py.

        return label_array(path, name)
    with storage.open_file(path) as file:
        try:
            return np.asarray(np.load(file))
        except (ValueError, EOFError) as error:
            raise UserError(f"{path}: cannot be read as an array ({one_line(error)}); save it again.") from None


def with_label_file(source: Source, listing: Listing, path: Path) -> Listing:
    own, count = source.columns, len(listing.entries)
    if format_of(path) == "hdf5" or path.suffix.lower() == ".npy":
        labels = labels_of_array(_array(path, own.get("label")), count, str(path))
        return joined(source, listing, Facts(pd.Series(labels).astype(str), path.name, None, {}))
    table = read_image_table(source, path, own, needs_paths=listing.has_paths)
    facts, listing = facts_of(source, table), replace(listing, warnings=[*listing.warnings, *table.warnings])
    if facts.labels is None and facts.splits is None and not facts.kept:
        raise UserError(
            f"{path}: no column holds labels among {', '.join(table.names[:12])}; see source.columns.label."
        )
    if not listing.has_paths:
        if len(table) != count:
            raise UserError(f"{path}: it has {counted(len(table), 'row')} for {count:,} pictures; expected one each.")
        return joined(source, listing, aligned(facts, np.arange(count)))
    rows, warnings = match_rows(table, listing.entries)
    return joined(source, replace(listing, warnings=listing.warnings + warnings), aligned(facts, rows))
