"""Writes an export's shards. A shard counts as written once its receipt is, so any interruption loses only one."""

import shutil
from pathlib import Path
from typing import Protocol

import pandas as pd

from feedbench.files import write_json
from feedbench.loading.encoding_names import parse_encoding
from feedbench.loading.stores import STORES
from feedbench.loading.stores.dataset import Description, ShardEntry
from feedbench.notes import Notes
from feedbench.preparing.encoding.parts import write_part
from feedbench.preparing.encoding.shard_writer import ShardWriter
from feedbench.preparing.export.in_bucket import InBucket
from feedbench.preparing.export.locks import finishing, writing_shard
from feedbench.preparing.export.on_disk import OnDisk
from feedbench.preparing.export.settings import ShardSettings
from feedbench.preparing.export.spec import ExportSpec
from feedbench.terminal import progress
from feedbench.units import counted, format_bytes

_PARTS = ".parts"


class Destination(Protocol):
    """Where the shards stay, once they are written into the spec's folder."""

    def has(self, name: str) -> bool:
        """Whether the shard was written before, whatever has become of it."""

    def whole(self, name: str) -> ShardEntry | None:
        """None if the shard must be written. The export then counts as unfinished."""

    def keep(self, entry: ShardEntry) -> None: ...

    def local_files(self, entry: ShardEntry) -> list[Path]:
        """Without these, the shard's job must run again."""

    def finish(self, description: Description, choice: Path) -> None:
        """Adds the columns, and last the description."""


class _Export:
    def __init__(self, choice: Path, threads: int, mending: bool) -> None:
        self.choice, self.threads, self.notes = choice, threads, Notes()
        self.spec = spec = ExportSpec.read(choice)
        self.folder, self.one_file = spec.folder, STORES[spec.store].one_file
        self.destination: Destination = (
            InBucket(spec, spec.upload, self.notes, mending) if spec.upload else OnDisk(spec, self.notes)
        )

    def encode(self, name: str) -> Path:
        part = self.folder / _PARTS / name / "part"
        if not (part.with_suffix(".npz").exists() and part.with_suffix(".bin").exists()):
            shutil.rmtree(part.parent, ignore_errors=True)
            rows, encoding = pd.read_parquet(self.choice / f"{name}.parquet"), parse_encoding(self.spec.encoding)
            source, seed = self.spec.source, self.spec.seed
            work = write_part(source, rows, encoding, seed, part, self.threads, lambda *_: None)
            list(progress(work, f"export {name}", len(rows)))
        return part

    def shard(self, split: str, name: str, part_names: list[str]) -> ShardEntry:
        """Makes it unless it is there and whole."""
        if not (entry := self.destination.whole(name)):
            parts = [self.encode(each) for each in part_names]
            writer = ShardWriter(self.spec.store, parts, self.spec.classes, self.spec.options)
            entry = writer.write(self.folder, split, name, writer.samples_left)
            self.destination.keep(entry)
        for each in part_names:
            shutil.rmtree(self.folder / _PARTS / each, ignore_errors=True)
        return entry


def export_shard(settings: ShardSettings, threads: int) -> Notes:
    """Writes into the export's own folder. For a store of one file it only encodes, and `finish_export` packs."""
    export = _Export(settings.choice, threads, mending=False)
    with writing_shard(export.spec, settings.name):
        if not export.one_file:
            for file in export.destination.local_files(export.shard(settings.split, settings.name, [settings.name])):
                export.notes.watch(file)
            return export.notes
        if not export.destination.has(settings.split):
            export.encode(settings.name)
    export.notes.watch(export.folder)
    return export.notes


def finish_export(choice: Path, out: Path, threads: int) -> Notes:
    """Also mends an export: it runs again once any file has changed, and writes the damaged shards anew."""
    with finishing(spec := ExportSpec.read(choice)):
        export = _Export(choice, threads, mending=True)
        notes, splits = export.notes, {}
        for split, names in spec.splits.items():
            groups = {split: names} if export.one_file else {name: [name] for name in names}
            splits[split] = [export.shard(split, name, parts) for name, parts in groups.items()]
        shutil.rmtree(export.folder / _PARTS, ignore_errors=True)
        description = Description(spec.store, spec.encoding, spec.classes, splits, spec.has_targets, spec.box_classes)
        export.destination.finish(description, choice)
    url = spec.upload and spec.upload.url
    write_json(out / "export.json", {"folder": str(export.folder), "url": url, "arguments": spec.arguments})
    entries = [entry for shards in splits.values() for entry in shards]
    counts = ", ".join(f"{sum(entry.samples for entry in shards):,} {split}" for split, shards in splits.items())
    notes.findings += [f"Warning: {text}" for text in spec.cautions]
    notes.say(
        f"Exported {counts} images as {spec.store} in {spec.encoding} ({counted(len(entries), 'shard')}, "
        f"{format_bytes(sum(entry.bytes for entry in entries))}). Train from it with:"
    )
    return notes
