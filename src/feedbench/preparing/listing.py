"""Stores a source's listing, and cuts it into the audit's shards.

A listing task holds `listing.parquet` (`index`, `split_index` and the fields of `Entry`), `listing.json` (`Summary`)
and `by_hash.parquet`, from which an audit job reads only its own shard. With `source.keep` it holds `kept.parquet`
(`index` and those columns), and for compressed tars their unpacked copies.
"""

import hashlib
import zlib
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from feedbench.digests import digest
from feedbench.errors import UserError
from feedbench.files import read_json, write_json
from feedbench.notes import Notes
from feedbench.preparing.account import account_of
from feedbench.preparing.sources import SOURCES
from feedbench.preparing.sources.protocol import Listing, Source, list_entries, split_order
from feedbench.preparing.sources.targets import BOX_COLUMNS, MASK_COLUMNS

KEPT = "kept.parquet"

# A small dataset is cut finely, to use the cores. Past 16 shards, they grow before they multiply.
_SMALL_SHARD, _SMALL_DEPTH, _LARGE_SHARD = 256, 4, 8192
_IDENTITY = ["path", "locator", "size", "mtime_ns", *MASK_COLUMNS, *BOX_COLUMNS]


@dataclass(frozen=True)
class ListingSettings:
    source: Source
    file: str | None
    """The fingerprint of a container, and of its file of labels."""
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
    account: list[str] = field(default_factory=list)
    """What was understood, in sentences."""
    box_classes: list[str] = field(default_factory=list)


def rows_digest(rows: pd.DataFrame) -> str:
    hashed = hashlib.sha256()
    for name in rows.columns:
        column = rows[name]
        if len(column) and isinstance(column.iloc[0], np.ndarray):
            hashed.update(np.concatenate([column.map(len), *column], dtype=np.float64).tobytes())
            continue
        numeric = pd.api.types.is_numeric_dtype(column)
        hashed.update(column.to_numpy(np.int64).tobytes() if numeric else "\0".join(column.tolist()).encode() + b"\1")
    return hashed.hexdigest()[:16]


def _kept_digest(column: pa.Array) -> str:
    hashed = hashlib.sha256()
    for start in range(0, len(column), _LARGE_SHARD):
        hashed.update(repr(column[start : start + _LARGE_SHARD].to_pylist()).encode())
    return hashed.hexdigest()[:16]


def listing_digest(listing: Listing) -> str:
    kept = [(name, _kept_digest(column)) for name, column in listing.kept.items()]
    return digest(
        [
            rows_digest(listing.entries),
            listing.classes,
            listing.warnings,
            listing.record_fields,
            *kept,
            *listing.box_classes,
        ]
    )


def _cut(rows: pd.DataFrame, low: int = 0, depth: int = 0) -> list[Shard]:
    """Halves the range of hashes until each part is small enough, so a new image changes only its own part."""
    high = low + 2 ** (32 - depth)
    if rows.empty:
        return []
    if len(rows) <= (_SMALL_SHARD if depth < _SMALL_DEPTH else _LARGE_SHARD) or depth == 32:
        return [Shard(low, high, len(rows), int(rows["size"].clip(lower=0).sum()), rows_digest(rows.filter(_IDENTITY)))]
    middle = (low + high) // 2
    edge = int(np.searchsorted(rows["hash"].to_numpy(), middle))
    return _cut(rows.iloc[:edge], low, depth + 1) + _cut(rows.iloc[edge:], middle, depth + 1)


def _hashes(source: Source, rows: pd.DataFrame) -> np.ndarray:
    """Shards and archives are read fastest from end to end, so there a row's place stands in for its hash."""
    if SOURCES[source.kind].shards:
        return np.arange(len(rows)) * 2**32 // len(rows)
    return np.array([zlib.crc32(path.encode()) for path in rows["path"].tolist()], np.int64)


def store_listing(source: Source, listing: Listing, out: Path) -> Notes:
    rows = listing.entries.reset_index(drop=True)
    rows.insert(0, "index", np.arange(len(rows)))
    rows.insert(1, "split_index", rows.groupby("split", sort=False).cumcount())
    rows.to_parquet(out / "listing.parquet", index=False)
    if listing.kept:
        pq.write_table(pa.table({"index": np.arange(len(rows)), **listing.kept}), out / KEPT)
    by_hash = rows.assign(hash=_hashes(source, rows)).sort_values(["hash", "path"])
    by_hash.to_parquet(out / "by_hash.parquet", index=False, row_group_size=_LARGE_SHARD)
    shards = _cut(by_hash)
    splits = split_order(rows)
    size = sum(shard.bytes for shard in shards)
    summary = Summary(len(rows), size, listing.classes, splits, listing.has_paths, shards, listing.record_fields)
    summary = replace(summary, account=account_of(source, listing), box_classes=listing.box_classes)
    write_json(out / "listing.json", asdict(summary))
    return Notes(warnings=list(listing.warnings))


def list_source(settings: ListingSettings, out: Path) -> Notes:
    source = replace(settings.source, copy=str(out))
    listing = list_entries(source)
    if settings.rows not in (None, listing_digest(listing)):
        raise UserError(f"{settings.source.path} changed during this run; run again.")
    return store_listing(source, listing, out)


def read_summary(folder: Path) -> Summary:
    values = read_json(folder / "listing.json")
    return Summary(**{**values, "shards": [Shard(**shard) for shard in values["shards"]]})


def read_listing(folder: Path, columns: list[str] | None = None) -> pd.DataFrame:
    return pd.read_parquet(folder / "listing.parquet", columns=columns)


def read_kept(folder: Path) -> pa.Table | None:
    return pq.read_table(folder / KEPT) if (folder / KEPT).exists() else None


def read_shard(folder: Path, low: int, high: int) -> pd.DataFrame:
    rows = pd.read_parquet(folder / "by_hash.parquet", filters=[("hash", ">=", low), ("hash", "<", high)])
    return rows.sort_values("index")
