"""Turns the `path` of `open_loader` and `open_dataset` into Samples."""

import os
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from feedbench.loading.cache import CachePlace
from feedbench.loading.integrity import ShardGuard
from feedbench.loading.remote.location import url_of
from feedbench.loading.remote.shards import CachedShards
from feedbench.loading.remote.split import RemoteSplit
from feedbench.loading.samples.cached_export import CachedExport, prepare
from feedbench.loading.samples.export import ExportSamples
from feedbench.loading.samples.folder import open_folder
from feedbench.loading.samples.protocol import Samples
from feedbench.loading.stores.dataset import DESCRIPTION, LOADER_SETTINGS, parse_loader_settings, read_description
from feedbench.measuring.hardware import CACHEABLE_SHARE, usable_memory_bytes


@dataclass(frozen=True)
class Opened:
    samples: Samples
    recommended: dict[str, Any]
    """The settings that were measured, from the export's loader.json."""
    splits: list[str]
    """The names of all that `path` has. The first is the one to train on, if any is."""
    split: str
    rows: int
    """Of the manifest, over all splits."""


def open_samples(
    path: str | os.PathLike[str],
    split: str | None = None,
    checksums: bool | None = None,
    cache_dir: str | os.PathLike[str] | None = None,
    cache_size: int | str | None = None,
    storage_options: Mapping[str, Any] | None = None,
    source: Mapping[str, Any] | None = None,
) -> Opened:
    cached, cache = None, CachePlace(cache_dir, cache_size)
    if url := url_of(path, storage_options):
        prepare(cached := CachedShards(RemoteSplit(url, split), cache.open(url.url)))
    folder = cached.catalogues.folder if cached else Path(path).expanduser().resolve()
    if not (folder / DESCRIPTION).exists():
        files, splits, split, rows = open_folder(folder, split, cache, source)
        return Opened(files, {}, splits, split, rows)
    if source:
        raise ValueError("source says how to read a folder of pictures, and this is an export")
    description, settings = read_description(folder), folder / LOADER_SETTINGS
    recommended = parse_loader_settings(settings.read_bytes(), settings) if settings.exists() else {}
    split = description.split_named(split, folder)
    uncached = sum(entry.bytes for entry in description.splits[split]) > CACHEABLE_SHARE * usable_memory_bytes()
    options = {**recommended.get("hdf5", {}), "uncached": uncached}
    if cached:
        samples: ExportSamples = CachedExport(cached, options)
    else:
        samples = ExportSamples(folder, split, options, ShardGuard(folder, description, split, checksums))
    # An earlier release did not record how many rows there were before the filter.
    stored = sum(entry.samples for entries in description.splits.values() for entry in entries)
    rows = max(recommended.get("manifest_rows") or 0, stored, int(samples.indices.max()) + 1)
    return Opened(samples, recommended, list(description.splits), split, rows)
