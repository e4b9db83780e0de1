"""Decodes every image, and merges the verdicts into the manifest."""

import hashlib
from pathlib import Path

import numpy as np
import pandas as pd

from feedbench.preparing.listing import read_listing, read_shard
from feedbench.preparing.sources.decoder import Picture, map_pictures
from feedbench.preparing.sources.protocol import BrokenImageError, Entry, Source
from feedbench.tables.results import write_table
from feedbench.units import counted, format_bytes
from feedbench.workflow.jobs import Job

_VERDICT = ["width", "height", "status", "reason", "format", "mode", "correction", "checksum"]
_MANIFEST = ["index", "path", "label", "class_id", "width", "height", "status", "reason", "split", "split_index"]


def _verdict(_: Entry, picture: Picture) -> tuple[object, ...]:
    height, width = picture.pixels.shape[:2]
    content = picture.content
    stored = content if isinstance(content, bytes) else repr(content.shape).encode() + content.tobytes()
    checksum = hashlib.sha256(stored).hexdigest()[:32]
    return width, height, "kept", "", picture.format, picture.mode, picture.correction, checksum


def audit_shard(job: Job) -> None:
    rows = read_shard(Path(job.settings["listing"]), job.settings["low"], job.settings["high"])
    results = map_pictures(Source(**job.settings["source"]), rows, _verdict)
    verdicts = [
        (0, 0, "quarantined", str(result), "", "", "", "") if isinstance(result, BrokenImageError) else result
        for result in job.progress(results, "audit", len(rows))
    ]
    table = pd.DataFrame(verdicts, columns=_VERDICT).assign(
        path=rows["path"].to_numpy(), locator=rows["locator"].to_numpy()
    )
    write_table(table, job.out / "verdicts.parquet")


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


def merge_audit(job: Job) -> None:
    verdicts = pd.concat(pd.read_parquet(shard / "verdicts.parquet") for shard in job.inputs("shards"))
    # A table of paths may name one file twice.
    verdicts = verdicts.drop_duplicates(["path", "locator"])
    manifest = read_listing(job.input("listing")).merge(verdicts, on=["path", "locator"], how="left", validate="m:1")
    manifest = manifest.assign(bytes=np.maximum(manifest["size"], 0))
    manifest = manifest[[*_MANIFEST, "bytes", "format", "mode", "correction", "checksum"]]
    quarantine = manifest[manifest["status"] != "kept"]
    duplicates = find_duplicates(manifest)
    write_table(manifest, job.out / "manifest.parquet")
    write_table(
        quarantine[["index", "path", "label", "class_id", "status", "reason", "split"]], job.out / "quarantine.csv"
    )
    write_table(duplicates, job.out / "duplicates.csv")

    classes = counted(manifest.loc[manifest["class_id"] >= 0, "class_id"].nunique(), "class", "classes")
    job.say(
        f"{counted(len(manifest), 'image')} ({format_bytes(manifest['bytes'].sum())}) in {classes}: "
        f"{len(quarantine):,} quarantined, {counted(duplicates['group'].nunique(), 'group')} of identical files."
    )
    for column, kind in (("across_classes", "classes"), ("across_splits", "splits")):
        crossing = duplicates[duplicates[column]]
        if not crossing.empty:
            first = crossing.loc[crossing["group"] == crossing["group"].iloc[0], "path"]
            job.warn(
                f"Identical files lie in different {kind} ({counted(crossing['group'].nunique(), 'group')}), such as "
                f"{' and '.join(first.head(3))}. They are kept; see tables/duplicates.csv."
            )
