"""The stage that tells a loader which of the source's own files to read: none that is quarantined or filtered out."""

import warnings
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from feedbench.errors import UserError
from feedbench.loading.cache import CachePlace
from feedbench.loading.samples.folder import open_folder
from feedbench.preparing.encoding.settings import FILES
from feedbench.preparing.listing import read_listing, read_summary
from feedbench.preparing.sample import without_rejected
from feedbench.preparing.sources import folder, listed_files
from feedbench.preparing.sources.protocol import Entry, Source, entries_of

LEFT_OUT = "left_out.npy"
FILE_SOURCES = ("folder", "table", "coco")
"""The kinds of source that have a file for each picture."""


def files_of(source: Source, entries: Iterable[Entry]) -> list[str]:
    file_of = folder.file_of if source.kind == "folder" else listed_files.file_of
    return [str(file_of(source, entry)) for entry in entries]


def opens_in_place(root: Path, keys: dict[str, Any]) -> bool:
    """Whether the loader lists this folder by itself. It does not where the labels lie in files beside the pictures."""
    with warnings.catch_warnings(action="ignore"), suppress(UserError):
        return bool(open_folder(root, None, CachePlace(), keys))
    return False


def list_in_place(source: Source, listing: Path, manifest: Path, filtered: Path | None, out: Path) -> None:
    """Writes `exclude` for a loader that lists the source by itself, and else the arguments of `open_files`."""
    rows, verdicts = read_listing(listing), pd.read_parquet(manifest / "manifest.parquet", columns=["index", "status"])
    wanted = rows["index"].isin(without_rejected(verdicts[verdicts["status"] == "kept"], filtered)["index"])
    # Paths, since an index would name another picture once a file is added.
    np.save(out / LEFT_OUT, np.array(rows.loc[~wanted, "path"].tolist(), str))
    rows = rows[wanted & (rows["split"] == read_summary(listing).splits[0])]
    paths = np.array(files_of(source, entries_of(rows)), str)
    np.savez_compressed(out / FILES, paths=paths, labels=rows["class_id"].to_numpy(np.int64))
