"""Plans the listing, the audit and the sample. The demo and the listing are made at once, by the planner itself."""

import math
from dataclasses import asdict, dataclass, replace
from pathlib import Path

from feedbench.buckets import Location, Url, locate
from feedbench.digests import digest, fingerprint
from feedbench.files import read_json, write_json
from feedbench.preparing.account import account_of
from feedbench.preparing.audit import AuditSettings, MergeSettings
from feedbench.preparing.contact_sheet import SheetSettings
from feedbench.preparing.demo import DemoSettings, make_demo
from feedbench.preparing.listing import (
    ListingSettings,
    Summary,
    list_source,
    listing_digest,
    read_summary,
    store_listing,
)
from feedbench.preparing.sample import SampleSettings, typical_side
from feedbench.preparing.sources import SOURCES, bucket
from feedbench.preparing.sources.config import RECORD_COLUMNS
from feedbench.preparing.sources.protocol import Source, kind_of, list_entries
from feedbench.preparing.sources.shards import shards_fingerprint
from feedbench.preparing.sources.targets import targets_fingerprint
from feedbench.settings import as_plain
from feedbench.terminal import tell
from feedbench.units import counted, format_bytes, format_seconds
from feedbench.workflow import efforts
from feedbench.workflow.markers import read_marker
from feedbench.workflow.plan import Plan
from feedbench.workflow.planner import Needs
from feedbench.workflow.tasks import CACHE, Cost, Stage, Task

DECODERS = ("pillow", "pi-heif", "pillow-avif-plugin", "tifffile", "imagecodecs", "simplejpeg")
DEMO = Stage("make_demo", libraries=("pillow", "scikit-image"))
LIST = Stage("list_source", version=5)
AUDIT = Stage("audit_shard", version=4, libraries=DECODERS)
MERGE = Stage("merge_audit", version=2)
GATHER = Stage("gather_pictures")
SAMPLE = Stage("draw_sample", version=4, libraries=(*DECODERS, "numpy"))

# Rough costs of decoding on one core, for estimates and for schedulers.
_SECONDS_PER_BYTE, _SECONDS_PER_IMAGE = 3e-8, 3e-4
LONG_SECONDS = 120


@dataclass(frozen=True)
class Dataset:
    source: Source
    listing: Task
    """Already done when the plan is made: see listing.py for its files."""
    summary: Summary
    manifest: Task
    """Holds manifest.parquet."""
    annotations: Path | None = None
    """The demo's table."""

    @property
    def typical_side(self) -> int:
        """In pixels, or 0 if unknown. It is measured once for a listing."""
        if not (known := self.listing.folder / "typical_side.json").exists():
            write_json(known, typical_side(self.source, self.listing.out))
        return int(read_json(known))

    def decoding_seconds(self, count: int) -> float:
        return decoding_seconds(count, count * self.summary.bytes / self.summary.count)


def table_cost(count: int) -> Cost:
    """For a job that holds a row for each of so many images."""
    return Cost(1e9 + 1500 * count, 20 + count / 2e4)


@dataclass(frozen=True)
class Sample:
    task: Task
    """See sample.py for its files."""
    dataset: Dataset
    most: int
    """It has at most this many images."""

    @property
    def bytes(self) -> float:
        return self.most * self.dataset.summary.bytes / self.dataset.summary.count


def _fingerprint(source: Source) -> str:
    own = shards_fingerprint(source) if SOURCES[source.kind].shards else fingerprint(Path(source.path))
    return own + "".join(fingerprint(Path(file)) for file in source.labels) + targets_fingerprint(source)


def _kind_of(plan: Plan, path: Location) -> str:
    """Telling a prefix's kind lists it, which `rescan: false` is there to spare."""
    if not isinstance(path, Url):
        return kind_of(path)
    last = CACHE / LIST.name / f"kind-{digest([path.url, path.options])}.json"
    if plan.config.rescan or not last.exists():
        write_json(last, kind_of(path))
    return str(read_json(last))


def _download_estimate(work: str, source: Source, count: int, size: float) -> str:
    # Parquet is read in stretches, which grow up to the largest range.
    requests = 2 * math.ceil(4 * size / bucket.LARGEST_RANGE) + 2 if SOURCES[source.kind].row_groups else count
    return f"Estimate: {work} reads {format_bytes(size)} from {source.path}, in about {counted(requests, 'request')}."


def _list_source(plan: Plan, source: Source) -> tuple[Task, list[str]]:
    """The listing, and the account of what it understood."""
    last = CACHE / LIST.name / f"last-{digest(as_plain(source))}.json"
    if not plan.config.rescan and last.exists():
        task = Task(**read_json(last))
        if task.description.exists() and plan.settle(task):
            plan.notices.append(
                f"rescan is false: the last listing of {source.path} is reused, and changes go unnoticed."
            )
            return task, read_summary(task.out).account
    # A container changes whenever a picture in it does, so it need not be opened to find that it has not.
    kind = SOURCES[source.kind]
    listing = None if kind.container else list_entries(source)
    identity = (None, listing_digest(listing)) if listing else (_fingerprint(source), None)
    settings = ListingSettings(source, *identity)
    task = plan.add(replace(LIST, bulk=kind.unpacks), Path(source.path).name, settings)
    plan.make_now(task, lambda out: store_listing(source, listing, out) if listing else list_source(settings, out))
    write_json(last, asdict(task))
    return task, account_of(source, listing) if listing else read_summary(task.out).account


def _tell_what_was_understood(listing: Task, account: list[str]) -> None:
    marker = read_marker(listing)
    tell("\n".join([*account, *(f"Warning: {text}" for text in (marker.warnings if marker else []))]))


def _plan_contact_sheet(plan: Plan, source: Source, listing: Task, manifest: Task, table: Cost) -> None:
    """`table` is the cost of holding a row for each image."""
    cost = Cost(table.memory_bytes + 12 * source.max_pixels, table.seconds + 60)
    task = plan.add(GATHER, "pictures", SheetSettings(source), {"listing": listing, "manifest": manifest}, cost)
    plan.publish("audit", task, "tables/contact_sheet.parquet")
    plan.figure("audit", "contact_sheet")


def plan_dataset(plan: Plan) -> Dataset | None:
    config, annotations = plan.config, None
    path: Location
    bucket.forget()
    if config.demo:
        settings = DemoSettings(config.seed, per_class=64)
        demo = plan.add(DEMO, "photographs", settings)
        plan.make_now(demo, lambda out: make_demo(settings, out))
        path, annotations = (demo.out / "images").absolute(), (demo.out / "annotations.csv").absolute()
    elif config.images:
        path = locate(config.images, config.storage_options)
    else:
        plan.skipped |= dict.fromkeys(("audit", "convert", "loaders", "advice", "export"), "no `images` were given")
        return None
    source = Source(_kind_of(plan, path), str(path), **as_plain(config.source), text_encoding=config.text_encoding)
    if source.kind == "table" and config.annotations in (None, path):
        # The table may hold its own records, and then several rows are one image.
        fields = {name: own for name, own in config.filter.columns.items() if name in RECORD_COLUMNS}
        source = replace(source, columns=source.columns | fields)
    source = replace(source, storage_options=config.storage_options) if source.remote else source
    listing, account = _list_source(plan, source)
    summary = read_summary(listing.out)
    if any(file.suffix in (".tar", ".h5") for file in listing.out.iterdir()):
        source = replace(source, copy=str(listing.out))

    shards = [
        plan.add(
            AUDIT,
            f"{shard.low:08x}",
            AuditSettings(source, shard.low, shard.high, shard.digest),
            cost=Cost(1e9 + 12 * source.max_pixels, 10 + decoding_seconds(shard.count, shard.bytes)),
            reads={"listing": listing},
        )
        for shard in summary.shards
    ]
    needs: Needs = {"listing": listing, "shards": shards}
    manifest = plan.add(MERGE, "manifest", MergeSettings(account), needs, table_cost(summary.count))
    if not plan.settle(manifest) and (config.images or "loaders" in config.selected_studies):
        _tell_what_was_understood(listing, account)
    plan.publish("audit", manifest, "tables/manifest.parquet")
    plan.publish("audit", manifest, "tables/quarantine.csv", "Quarantined files")
    plan.publish("audit", manifest, "tables/duplicates.csv", "Identical files")
    plan.figure("audit", "dataset")
    _plan_contact_sheet(plan, source, listing, manifest, table_cost(summary.count))

    waiting = [shard for shard, task in zip(summary.shards, shards, strict=True) if not plan.settle(task)]
    count, size = sum(shard.count for shard in waiting), sum(shard.bytes for shard in waiting)
    if (seconds := decoding_seconds(count, size)) > LONG_SECONDS:
        plan.estimates[AUDIT.name] = (
            f"Estimate: the audit decodes {count:,} images ({format_bytes(size)}) in about "
            f"{format_seconds(seconds / plan.site.cores)} on {plan.site.cores} cores, if the disk keeps "
            f"up, and writes about {format_bytes(200 * count)}."
        )
    if source.remote and count:
        lines = [_download_estimate("the audit", source, count, size), plan.estimates.get(AUDIT.name)]
        plan.estimates[AUDIT.name] = "\n".join(filter(None, lines))
    return Dataset(source, listing, summary, manifest, annotations)


def estimate_export_download(plan: Plan, dataset: Dataset) -> None:
    if dataset.source.remote and plan.export and not plan.export.marker.exists():
        whole = (dataset.summary.count, dataset.summary.bytes)
        plan.estimates[plan.export.stage] = _download_estimate("a whole export", dataset.source, *whole)


def decoding_seconds(count: int, size: float) -> float:
    return count * _SECONDS_PER_IMAGE + size * _SECONDS_PER_BYTE


def plan_sample(plan: Plan, dataset: Dataset, filtered: Task | None) -> Sample:
    config = plan.config
    most = config.loaders.sample or max(4, plan.site.cores) * config.by_effort(efforts.SAMPLE_PER_CORE)
    most = min(most, dataset.summary.count)
    settings = SampleSettings(dataset.source, config.seed, most, config.loaders.sample_bytes)
    table = table_cost(dataset.summary.count)
    cost = Cost(table.memory_bytes + 2e9, table.seconds + dataset.decoding_seconds(most), threads=4)
    stage = replace(SAMPLE, bulk=dataset.source.remote)
    return Sample(
        plan.add(stage, str(most), settings, {"listing": dataset.listing, "filter": filtered}, cost), dataset, most
    )
