"""Writes an export's shards. A shard counts as written once its receipt is, so any interruption loses only one."""

import shutil
from dataclasses import asdict
from pathlib import Path

import pandas as pd

from feedbench.files import read_json, write_json
from feedbench.loading.encoding_names import parse_encoding
from feedbench.loading.integrity import damage_of, remember_intact
from feedbench.loading.stores import STORES
from feedbench.loading.stores.dataset import DESCRIPTION, Description, ShardEntry
from feedbench.notes import Notes
from feedbench.preparing.encoding.parts import write_part
from feedbench.preparing.encoding.shard_writer import ShardWriter
from feedbench.preparing.export.recipe import Recipe
from feedbench.preparing.export.settings import ShardSettings
from feedbench.terminal import progress
from feedbench.units import counted, format_bytes

_RECEIPTS, _PARTS = ".receipts", ".parts"


class _Export:
    def __init__(self, choice: Path, threads: int) -> None:
        self.choice, self.threads, self.recipe = choice, threads, Recipe.read(choice)
        self.folder, self.one_file = self.recipe.folder, STORES[self.recipe.store].one_file

    def written(self, name: str) -> ShardEntry | None:
        receipt = self.folder / _RECEIPTS / f"{name}.json"
        entry = ShardEntry(**read_json(receipt)) if receipt.exists() else None
        return entry if entry and not damage_of(self.folder, self.recipe.store, entry) else None

    def encode(self, name: str) -> Path:
        part = self.folder / _PARTS / name / "part"
        if not (part.with_suffix(".npz").exists() and part.with_suffix(".bin").exists()):
            shutil.rmtree(part.parent, ignore_errors=True)
            rows, encoding = pd.read_parquet(self.choice / f"{name}.parquet"), parse_encoding(self.recipe.encoding)
            source, seed = self.recipe.source, self.recipe.seed
            work = write_part(source, rows, encoding, seed, part, self.threads, lambda *_: None)
            list(progress(work, f"export {name}", len(rows)))
        return part

    def shard(self, split: str, name: str, part_names: list[str]) -> ShardEntry:
        """Makes it unless it is there and whole."""
        if entry := self.written(name):
            return entry
        for outdated in (self.folder / DESCRIPTION, self.folder / _RECEIPTS / f"{name}.json"):
            outdated.unlink(missing_ok=True)
        parts = [self.encode(each) for each in part_names]
        writer = ShardWriter(self.recipe.store, parts, self.recipe.classes, self.recipe.options)
        entry = writer.write(self.folder, split, name, writer.samples_left)
        write_json(self.folder / _RECEIPTS / f"{name}.json", asdict(entry))
        remember_intact(self.folder, self.recipe.store, entry)
        for part in parts:
            shutil.rmtree(part.parent)
        return entry

    def watch(self, entry: ShardEntry, notes: Notes) -> None:
        notes.watch(self.folder / entry.catalogue)
        notes.watch(self.folder / entry.path)


def export_shard(settings: ShardSettings, threads: int) -> Notes:
    """Writes into the export's own folder. For a store of one file it only encodes, and `finish_export` packs."""
    export, notes = _Export(settings.choice, threads), Notes()
    if not export.one_file:
        export.watch(export.shard(settings.split, settings.name, [settings.name]), notes)
        return notes
    if not (export.folder / f"{settings.split}.npz").exists():
        export.encode(settings.name)
    notes.watch(export.folder)
    return notes


def finish_export(choice: Path, out: Path, threads: int) -> Notes:
    export, notes = _Export(choice, threads), Notes()
    recipe, folder, splits = export.recipe, export.folder, {}
    for split, names in recipe.splits.items():
        groups = {split: names} if export.one_file else {name: [name] for name in names}
        splits[split] = [export.shard(split, name, parts) for name, parts in groups.items()]
    shutil.rmtree(folder / _PARTS, ignore_errors=True)
    for leftover in folder.glob(".partial-*"):
        leftover.unlink()
    Description(recipe.store, recipe.encoding, recipe.classes, splits).write(folder)
    entries = [entry for shards in splits.values() for entry in shards]
    for entry in entries:
        export.watch(entry, notes)
    notes.watch(folder / DESCRIPTION)
    write_json(out / "export.json", {"folder": str(folder), "loader": recipe.loader})
    counts = ", ".join(f"{sum(entry.samples for entry in shards):,} {split}" for split, shards in splits.items())
    notes.say(
        f"Exported {counts} images as {recipe.store} in {recipe.encoding} ({counted(len(entries), 'shard')}, "
        f"{format_bytes(sum(entry.bytes for entry in entries))}). Train from it with:"
    )
    notes.say(f"  loader = feedbench.open_loader({str(folder.absolute())!r})")
    return notes
