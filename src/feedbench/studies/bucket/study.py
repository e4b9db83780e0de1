"""Times the sample from the bucket: as shards, as an object per image, and through LitData."""

import json
import math
import tempfile
import uuid
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from feedbench.buckets import Url
from feedbench.digests import library_version
from feedbench.files import files_under, write_json
from feedbench.loading.encoding_names import parse_encoding
from feedbench.loading.extras import install_hint
from feedbench.loading.stores.dataset import Description
from feedbench.measuring.intervals import estimate
from feedbench.measuring.processes import Call, run_fresh
from feedbench.notes import Notes
from feedbench.preparing.encoding.parts import write_part
from feedbench.preparing.encoding.shard_writer import ShardWriter
from feedbench.preparing.listing import read_listing
from feedbench.preparing.sample import SampleFacts, read_sample
from feedbench.preparing.sources import SOURCES, bucket, folder, listed_files
from feedbench.preparing.sources.protocol import entries_of, open_reader
from feedbench.studies.bucket import readers
from feedbench.studies.bucket.settings import LINK_FILE, BucketSettings, Link
from feedbench.tables.results import write_table
from feedbench.units import format_bytes

SOURCE_LINK, EXPORT_LINK = "the source, not decoded", "shards, not decoded"
OBJECTS, SHARDS, LOCAL, LITDATA = "an object per image", "open_loader", "open_loader on the local disk", "LitData"
_STORE, _ENCODING, _SHARDS = "hdf5_packed", "original", 16
_LIBRARIES = ("fsspec", "s3fs", "litdata", "torch")
_COLUMNS = ["reader", "epoch", "samples_per_s", "samples_per_s_low", "samples_per_s_high", "bytes_per_s"]
_COLUMNS += ["first_batch_s", "rounds", "status"]


@contextmanager
def _trial_prefix(parent: Url) -> Iterator[Url]:
    prefix = parent / f".feedbench-trial-{uuid.uuid4().hex[:12]}"
    try:
        yield prefix
    finally:
        with prefix.faults():
            if names := prefix.objects():
                prefix.file_system.rm([(prefix / name).key for name in names])


def _upload(local: Path, prefix: Url) -> Url:
    with ThreadPoolExecutor(bucket.AT_ONCE) as pool:
        list(pool.map(lambda file: (prefix / file.relative_to(local).as_posix()).upload(file), files_under(local)))
    return prefix


def _pack(store: str, part: Path, facts: SampleFacts, settings: BucketSettings, shards: int) -> Path:
    (packed := part.parent / store).mkdir()
    writer, size = ShardWriter(store, [part], facts.classes, settings.options), math.ceil(facts.count / shards)
    entries = [writer.write(packed, "train", f"train-{at:05d}", size) for at in range(math.ceil(facts.count / size))]
    Description(store, _ENCODING, facts.classes, {"train": entries}).write(packed)
    return packed / entries[0].path if store == "litdata" else packed


def _from_source(settings: BucketSettings, listed: pd.DataFrame, work: readers.Work) -> dict[str, Call | str]:
    source = settings.source
    calls: dict[str, Call | str] = {SOURCE_LINK: partial(readers.fetch_source, source, listed.sort_values("index"))}
    if not SOURCES[source.kind].container:
        file_of = folder.file_of if source.kind == "folder" else listed_files.file_of
        urls = [file for entry in entries_of(listed) if isinstance(file := file_of(source, entry), Url)]
        calls |= {OBJECTS: partial(readers.object_per_image, urls, work)} if urls else {}
    return calls


def _as_objects(rows: pd.DataFrame, facts: SampleFacts, part: Path, prefix: Url) -> list[Url] | None:
    """None for a source of arrays, whose pictures have no files."""
    (files := part.parent / "objects").mkdir()
    with open_reader(facts.source, rows) as read:
        for number, entry in enumerate(entries_of(rows)):
            if not isinstance(content := read(entry), bytes):
                return None
            (files / str(number)).write_bytes(content)
    _upload(files, prefix)
    return [prefix / str(number) for number in range(len(rows))]


def _from_scratch(
    settings: BucketSettings, sample: Path, prefix: Url, work: readers.Work, with_objects: bool
) -> dict[str, Call | str]:
    (rows, facts), part = read_sample(sample), work.scratch / "part"
    list(write_part(facts.source, rows, parse_encoding(_ENCODING), settings.seed, part, work.workers, lambda *_: None))
    shards = _upload(local := _pack(_STORE, part, facts, settings, _SHARDS), prefix / "shards")
    calls: dict[str, Call | str] = {
        EXPORT_LINK: partial(readers.fetch_objects, shards),
        SHARDS: partial(readers.own_loader, shards, work),
        LOCAL: partial(readers.own_loader, local, work),
    }
    if with_objects and (urls := _as_objects(rows, facts, part, prefix / "objects")):
        calls[OBJECTS] = partial(readers.object_per_image, urls, work)
    if not library_version("litdata"):
        return calls | {LITDATA: f"not measured: {install_hint('litdata')}"}
    if not prefix.is_s3 or prefix.file_system.s3.meta.endpoint_url.startswith("http://"):
        return calls | {
            LITDATA: "not measured: it is timed only on S3 over HTTPS, as its downloader refuses plain HTTP"
        }
    chunks = _upload(_pack("litdata", part, facts, settings, 1), prefix / "litdata")
    return calls | {LITDATA: partial(readers.litdata_loader, chunks, work)}


def _timed(calls: dict[str, Call | str], settings: BucketSettings, count: int, sizes: dict[str, int]) -> pd.DataFrame:
    """Each round runs every reader once, in another order. A text in place of a call says why there is none."""
    passes: dict[tuple[str, str], list[readers.Pass]] = {}
    problems = {name: call for name, call in calls.items() if isinstance(call, str)}
    random = np.random.default_rng(settings.seed)
    for name in (name for _ in range(settings.rounds) for name in random.permutation(list(calls)).tolist()):
        if name not in problems and not isinstance(call := calls[name], str):
            outcome = run_fresh(call, timeout_s=settings.timeout_s)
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
    for name, what in ((SOURCE_LINK, "the source"), (EXPORT_LINK, "shards")):
        if row := rows.get((name, "every")):
            rate = f"{format_bytes(row['bytes_per_s'])}/s, or {row['samples_per_s']:,.0f} samples/s"
            notes.say(f"This node fetches {what} from the bucket at {rate}, before any decoding.")
    for name in (OBJECTS, SHARDS, LITDATA, LOCAL):
        if (name, "later") in rows:
            first, later = (rows[name, epoch]["samples_per_s"] for epoch in ("first", "later"))
            origin = "" if name == LOCAL else " from the bucket"
            notes.say(f"With {name}{origin}: {first:,.0f} samples/s in the first epoch, and {later:,.0f} later.")
    for row in table[table["status"] != "ok"].to_dict("records"):
        skipped = row["status"].startswith("not measured")
        (notes.say if skipped else notes.warn)(f"From the bucket, {row['reader']}: {row['status'].rstrip('.')}.")
        notes.failed |= not skipped
    return notes


def measure_bucket(settings: BucketSettings, listing: Path, sample: Path, out: Path, threads: int) -> Notes:
    """Writes bucket.csv, and link.json for the forecast."""
    rows, facts = read_sample(sample)
    with tempfile.TemporaryDirectory(dir=out) as scratch, ExitStack() as stack:
        work = readers.Work(rows["class_id"].tolist(), settings.size, threads, Path(scratch).absolute())
        listed = read_listing(listing).iloc[rows["index"].to_numpy()]
        calls = _from_source(settings, listed, work) if settings.source.remote else {}
        sizes = {SOURCE_LINK: int(rows["size"].sum())}
        if settings.scratch:
            prefix = stack.enter_context(_trial_prefix(Url(settings.scratch, settings.storage_options)))
            calls |= _from_scratch(settings, sample, prefix, work, OBJECTS not in calls)
            sizes[EXPORT_LINK] = sum(file.stat().st_size for file in files_under(work.scratch / _STORE))
        else:
            calls[SHARDS] = "not measured: it needs a place for trial shards; set export.dir to a URL"
        table = _timed(calls, settings, facts.count, sizes)
    fetched = {row["reader"]: row for row in table[table["epoch"] == "every"].to_dict("records")}
    link = Link(fetched.get(SOURCE_LINK, {}).get("samples_per_s"), fetched.get(EXPORT_LINK, {}).get("bytes_per_s"))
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
