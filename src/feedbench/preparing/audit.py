"""Decodes every image, and merges the verdicts into the manifest."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

from feedbench.loading.pictures.assumptions import pixel_warnings
from feedbench.loading.pictures.decoder import Picture
from feedbench.loading.pictures.formats import BrokenImageError
from feedbench.notes import Notes
from feedbench.preparing.listing import read_listing, read_shard, read_summary
from feedbench.preparing.sources.pictures import map_pictures
from feedbench.preparing.sources.protocol import Entry, Source
from feedbench.preparing.target_reports import empty_cells, report_targets, target_cells
from feedbench.tables.results import write_table
from feedbench.terminal import progress
from feedbench.units import counted, format_bytes

_VERDICT = ["width", "height", "status", "reason", "format", "mode", "correction", "checksum", "assumed"]
_MANIFEST = ["index", "path", "label", "class_id", "width", "height", "status", "reason", "split", "split_index"]
_TARGETS = ["mask", "mask_values", "mask_checksum", "boxes", "box_labels"]


@dataclass(frozen=True)
class AuditSettings:
    source: Source
    low: int
    high: int
    """The shard holds the images whose path hashes to a value from `low` up to `high`."""
    rows: str
    """The digest of those images' paths, sizes and times."""


@dataclass(frozen=True)
class MergeSettings:
    account: list[str]
    """What the listing understood. It is not part of the listing's digest, as a new README would change it."""


def _verdict(_: Entry, picture: Picture) -> tuple[object, ...]:
    height, width = picture.pixels.shape[:2]
    content = picture.content
    stored = content if isinstance(content, bytes) else repr(content.shape).encode() + content.tobytes()
    checksum = hashlib.sha256(stored).hexdigest()[:32]
    return (
        width,
        height,
        "kept",
        "",
        picture.format,
        picture.mode,
        picture.correction,
        checksum,
        picture.assumed,
        *target_cells(picture).values(),
    )


def audit_shard(settings: AuditSettings, listing: Path, out: Path) -> None:
    rows = read_shard(listing, settings.low, settings.high)
    results = map_pictures(settings.source, rows, _verdict)
    empty = empty_cells(rows)
    verdicts = [
        (0, 0, "quarantined", str(result), "", "", "", "", "", *empty.values())
        if isinstance(result, BrokenImageError)
        else result
        for result in progress(results, "audit", len(rows))
    ]
    table = pd.DataFrame(verdicts, columns=[*_VERDICT, *empty]).assign(
        path=rows["path"].to_numpy(), locator=rows["locator"].to_numpy()
    )
    write_table(table, out / "verdicts.parquet")


def find_duplicates(manifest: pd.DataFrame) -> pd.DataFrame:
    """Kept images with identical bytes, those in several classes first."""
    kept = manifest[manifest["status"] == "kept"]
    twins = kept[kept.duplicated("checksum", keep=False)]
    groups = twins.groupby("checksum", sort=False)
    table = twins[["index", "path", "label", "split"]].assign(
        group=groups.ngroup(),
        across_classes=twins["class_id"].where(twins["class_id"] >= 0).groupby(twins["checksum"]).transform("nunique")
        > 1,
        across_splits=groups["split"].transform("nunique") > 1,
    )
    return table.sort_values(
        ["across_classes", "across_splits", "group", "index"], ascending=[False, False, True, True]
    )


def merge_audit(settings: MergeSettings, listing: Path, shards: Sequence[Path], out: Path) -> Notes:
    notes = Notes(findings=list(settings.account))
    verdicts = pd.concat(pd.read_parquet(shard / "verdicts.parquet") for shard in shards)
    # A table of paths may name one file twice.
    verdicts = verdicts.drop_duplicates(["path", "locator"])
    manifest = read_listing(listing).merge(verdicts, on=["path", "locator"], how="left", validate="m:1")
    notes.warnings += pixel_warnings(manifest["path"], manifest["assumed"])
    manifest = manifest.assign(bytes=np.maximum(manifest["size"], 0))
    report_targets(manifest, notes)
    targets = [name for name in _TARGETS if name in manifest]
    manifest = manifest[[*_MANIFEST, "bytes", "format", "mode", "correction", "checksum", *targets]]
    quarantine = manifest[manifest["status"] != "kept"]
    duplicates = find_duplicates(manifest)
    write_table(manifest, out / "manifest.parquet")
    write_table(quarantine[["index", "path", "label", "class_id", "status", "reason", "split"]], out / "quarantine.csv")
    write_table(duplicates, out / "duplicates.csv")

    named = len(read_summary(listing).classes)
    empty = named - manifest.loc[manifest["class_id"] >= 0, "class_id"].nunique()
    classes = counted(named, "class", "classes") + f" ({empty:,} without an image)" * bool(empty)
    notes.say(
        f"{counted(len(manifest), 'image')} ({format_bytes(manifest['bytes'].sum())}) in {classes}: "
        f"{len(quarantine):,} quarantined, {counted(duplicates['group'].nunique(), 'group')} of identical files."
    )
    for column, kind in (("across_classes", "classes"), ("across_splits", "splits")):
        crossing = duplicates[duplicates[column]]
        if not crossing.empty:
            first = crossing.loc[crossing["group"] == crossing["group"].iloc[0], "path"]
            notes.warn(
                f"Identical files lie in different {kind} ({counted(crossing['group'].nunique(), 'group')}), such as "
                f"{' and '.join(first.head(3))}. They are kept; see tables/duplicates.csv."
            )
    return notes
