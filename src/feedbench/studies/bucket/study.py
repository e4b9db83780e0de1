"""Times the sample from the bucket."""

import json
import math
from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from feedbench.buckets import Url
from feedbench.digests import library_version
from feedbench.files import write_json
from feedbench.measuring.intervals import estimate
from feedbench.measuring.processes import Call, run_fresh
from feedbench.notes import Notes
from feedbench.preparing.listing import read_listing
from feedbench.preparing.sample import read_sample
from feedbench.preparing.sources import SOURCES, folder, listed_files
from feedbench.preparing.sources.protocol import entries_of
from feedbench.studies.bucket import readers
from feedbench.studies.bucket.settings import LINK_FILE, BucketSettings, Link
from feedbench.tables.results import write_table
from feedbench.units import format_bytes

SOURCE_LINK, OBJECTS = "the source, not decoded", "an object per image"
_LIBRARIES = ("fsspec", "s3fs", "torch")
_COLUMNS = ["reader", "epoch", "samples_per_s", "samples_per_s_low", "samples_per_s_high", "bytes_per_s"]
_COLUMNS += ["first_batch_s", "rounds", "status"]


def _from_source(settings: BucketSettings, listed: pd.DataFrame, work: readers.Work) -> dict[str, Call]:
    source = settings.source
    calls: dict[str, Call] = {SOURCE_LINK: partial(readers.fetch_source, source, listed.sort_values("index"))}
    if not SOURCES[source.kind].container:
        file_of = folder.file_of if source.kind == "folder" else listed_files.file_of
        urls = [file for entry in entries_of(listed) if isinstance(file := file_of(source, entry), Url)]
        calls |= {OBJECTS: partial(readers.object_per_image, urls, work)} if urls else {}
    return calls


def _timed(calls: dict[str, Call], settings: BucketSettings, count: int, sizes: dict[str, int]) -> pd.DataFrame:
    """Each round runs every reader once, in another order."""
    passes: dict[tuple[str, str], list[readers.Pass]] = {}
    problems = dict[str, str]()
    random = np.random.default_rng(settings.seed)
    for name in (name for _ in range(settings.rounds) for name in random.permutation(list(calls)).tolist()):
        if name not in problems:
            outcome = run_fresh(calls[name], timeout_s=settings.timeout_s)
            for each in outcome.values:
                passes.setdefault((name, each.epoch), []).append(each)
            problems |= {} if outcome.status == "ok" else {name: outcome.status}
    rows: list[dict[str, Any]] = [{"reader": name, "status": problem} for name, problem in problems.items()]
    for (name, epoch), own in passes.items():
        if name not in problems:
            rate = estimate(count / each.seconds for each in own)
            size = rate.median * sizes[name] / count if name in sizes else math.nan
            values = (
                name,
                epoch,
                rate.median,
                rate.low,
                rate.high,
                size,
                np.median([each.first_batch_s for each in own]),
            )
            rows.append(dict(zip(_COLUMNS, (*values, len(own), "ok"), strict=True)))
    return pd.DataFrame(sorted(rows, key=lambda row: list(calls).index(row["reader"])), columns=_COLUMNS)


def findings(table: pd.DataFrame) -> Notes:
    notes, rows = Notes(), {(row["reader"], row["epoch"]): row for row in table.to_dict("records")}
    if row := rows.get((SOURCE_LINK, "every")):
        rate = f"{format_bytes(row['bytes_per_s'])}/s, or {row['samples_per_s']:,.0f} samples/s"
        notes.say(f"This node fetches the source from the bucket at {rate}, before any decoding.")
    if (OBJECTS, "later") in rows:
        first, later = (rows[OBJECTS, epoch]["samples_per_s"] for epoch in ("first", "later"))
        notes.say(f"With {OBJECTS} from the bucket: {first:,.0f} samples/s in the first epoch, and {later:,.0f} later.")
    for row in table[table["status"] != "ok"].to_dict("records"):
        notes.warn(f"From the bucket, {row['reader']}: {row['status'].rstrip('.')}.")
        notes.failed = True
    return notes


def measure_bucket(settings: BucketSettings, listing: Path, sample: Path, out: Path, threads: int) -> Notes:
    """Writes bucket.csv, and link.json for the forecast."""
    rows, facts = read_sample(sample)
    work = readers.Work(rows["class_id"].tolist(), settings.size, threads)
    calls = _from_source(settings, read_listing(listing).iloc[rows["index"].to_numpy()], work)
    table = _timed(calls, settings, facts.count, {SOURCE_LINK: int(rows["size"].sum())})
    fetched = {row["reader"]: row for row in table[table["epoch"] == "every"].to_dict("records")}
    link = Link(fetched.get(SOURCE_LINK, {}).get("samples_per_s"))
    write_json(out / LINK_FILE, asdict(link))
    versions = json.dumps({name: library_version(name) for name in _LIBRARIES})
    shown: dict[str, Any] = {
        "samples": facts.count,
        "size": settings.size,
        "cores": threads,
        "machine": settings.machine,
    }
    write_table(table.assign(**shown, versions=versions), out / "bucket.csv")
    return findings(table)
