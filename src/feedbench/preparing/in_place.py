"""The stage that tells a loader which of the source's own files to read: none that is quarantined or filtered out."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

from feedbench.preparing.listing import read_listing, read_summary
from feedbench.preparing.sample import without_rejected
from feedbench.preparing.sources import folder, listed_files
from feedbench.preparing.sources.protocol import Source, entries_of

LEFT_OUT, FILES = "left_out.npy", "files.npz"


@dataclass(frozen=True)
class InPlaceSettings:
    source: Source
    as_folder: bool
    """The loader lists the source by itself, and needs only `exclude`. Otherwise `open_files` needs its arguments."""


def files_of(source: Source, rows: pd.DataFrame) -> list[str]:
    """For a source that has a file for each picture."""
    file_of = folder.file_of if source.kind == "folder" else listed_files.file_of
    return [str(file_of(source, entry)) for entry in entries_of(rows)]


def list_in_place(settings: InPlaceSettings, listing: Path, manifest: Path, filtered: Path | None, out: Path) -> None:
    rows, verdicts = read_listing(listing), pd.read_parquet(manifest / "manifest.parquet", columns=["index", "status"])
    kept = without_rejected(verdicts[verdicts["status"] == "kept"], filtered)
    wanted = rows["index"].isin(kept["index"])
    if settings.as_folder:
        # An index would name another picture once a file is added.
        np.save(out / LEFT_OUT, np.array(rows.loc[~wanted, "path"].tolist(), str))
    else:
        rows = rows[wanted & (rows["split"] == read_summary(listing).splits[0])]
        paths = np.array(files_of(settings.source, rows), str)
        np.savez_compressed(out / FILES, paths=paths, labels=rows["class_id"].to_numpy(np.int64))
