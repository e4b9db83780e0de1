"""Stores a source's listing, and cuts it into the audit's shards.

A listing task holds `listing.parquet` (`index`, `split_index` and the fields of `Entry`), `listing.json` (`Summary`)
and `by_hash.parquet`, from which an audit job reads only its own shard.
"""

import hashlib
import zlib
from dataclasses import asdict, dataclass, field
from pathlib import Path

import numpy as np
import pandas as pd

from feedbench.digests import digest
from feedbench.errors import UserError
from feedbench.files import read_json, write_json
from feedbench.notes import Notes
from feedbench.preparing.sources.protocol import Listing, Source, list_entries

# A small dataset is cut finely, to use the cores. Past 16 shards, they grow before they multiply.
_SMALL_SHARD, _SMALL_DEPTH, _LARGE_SHARD = 256, 4, 8192
_IDENTITY = ["path", "locator", "size", "mtime_ns"]


@dataclass(frozen=True)
class ListingSettings:
    source: Source
    file: str | None
    """The fingerprint of a source that is one file."""
    rows: str | None
    """For any other source, the digest of its listing."""


@dataclass(frozen=True)
class Shard:
    """The images whose path hashes to a value from `low` up to `high`."""

    low: int
    high: int
    count: int
    bytes: int
    digest: str


@dataclass(frozen=True)
class Summary:
    count: int
    bytes: int
    classes: list[str]
    splits: list[str]
    """The first is the one that is benchmarked: train, if there is one."""
    has_paths: bool
    shards: list[Shard]
    record_fields: list[str] = field(default_factory=list)


def rows_digest(rows: pd.DataFrame) -> str:
    hashed = hashlib.sha256()
    for name in rows.columns:
        column = rows[name]
        numeric = pd.api.types.is_numeric_dtype(column)
        hashed.update(column.to_numpy(np.int64).tobytes() if numeric else "\0".join(column.tolist()).encode() + b"\1")
    return hashed.hexdigest()[:16]


def listing_digest(listing: Listing) -> str:
    return digest([rows_digest(listing.entries), listing.classes, listing.warnings, listing.record_fields])


def _cut(rows: pd.DataFrame, low: int = 0, depth: int = 0) -> list[Shard]:
    """Halves the range of hashes until each part is small enough, so a new image changes only its own part."""
    high = low + 2 ** (32 - depth)
    if rows.empty:
        return []
    if len(rows) <= (_SMALL_SHARD if depth < _SMALL_DEPTH else _LARGE_SHARD) or depth == 32:
        return [Shard(low, high, len(rows), int(rows["size"].clip(lower=0).sum()), rows_digest(rows[_IDENTITY]))]
    middle = (low + high) // 2
    edge = int(np.searchsorted(rows["hash"].to_numpy(), middle))
    return _cut(rows.iloc[:edge], low, depth + 1) + _cut(rows.iloc[edge:], middle, depth + 1)


def _training_first(split: str) -> tuple[bool, bool]:
    return split.lower() != "train", not split.lower().startswith("train")


def store_listing(listing: Listing, out: Path) -> Notes:
    rows = listing.entries.reset_index(drop=True)
    rows.insert(0, "index", np.arange(len(rows)))
    rows.insert(1, "split_index", rows.groupby("split", sort=False).cumcount())
    rows.to_parquet(out / "listing.parquet", index=False)
    hashes = np.array([zlib.crc32(path.encode()) for path in rows["path"].tolist()], np.int64)
    by_hash = rows.assign(hash=hashes).sort_values(["hash", "path"])
    by_hash.to_parquet(out / "by_hash.parquet", index=False, row_group_size=_LARGE_SHARD)
    shards = _cut(by_hash)
    splits = sorted(rows["split"].unique().tolist(), key=_training_first)
    size = sum(shard.bytes for shard in shards)
    summary = Summary(len(rows), size, listing.classes, splits, listing.has_paths, shards, listing.record_fields)
    write_json(out / "listing.json", asdict(summary))
    return Notes(warnings=list(listing.warnings))


def list_source(settings: ListingSettings, out: Path) -> Notes:
    listing = list_entries(settings.source)
    if settings.rows not in (None, listing_digest(listing)):
        raise UserError(f"{settings.source.path} changed during this run; run again.")
    return store_listing(listing, out)


def read_summary(folder: Path) -> Summary:
    values = read_json(folder / "listing.json")
    return Summary(**{**values, "shards": [Shard(**shard) for shard in values["shards"]]})


def read_listing(folder: Path, columns: list[str] | None = None) -> pd.DataFrame:
    return pd.read_parquet(folder / "listing.parquet", columns=columns)


def read_shard(folder: Path, low: int, high: int) -> pd.DataFrame:
    rows = pd.read_parquet(folder / "by_hash.parquet", filters=[("hash", ">=", low), ("hash", "<", high)])
    return rows.sort_values("index")
