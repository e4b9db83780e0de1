"""Writes an export's shards. A shard counts as written once its receipt is, so any interruption loses only one."""

import shutil
from dataclasses import asdict
from pathlib import Path

import pandas as pd

from feedbench.files import read_json, replacing, sha256, write_json
from feedbench.loading.encoding_names import parse_encoding
from feedbench.loading.integrity import damage_of, remember_intact, shard_files
from feedbench.loading.stores import STORES
from feedbench.loading.stores.columns import COLUMNS, columns_file
from feedbench.loading.stores.dataset import DESCRIPTION, Description, ShardEntry, read_description
from feedbench.notes import Notes
from feedbench.preparing.encoding.parts import write_part
from feedbench.preparing.encoding.shard_writer import ShardWriter
from feedbench.preparing.export.folders import share_files, twins_of
from feedbench.preparing.export.recipe import Recipe
from feedbench.preparing.export.settings import ShardSettings
from feedbench.terminal import progress
from feedbench.units import counted, format_bytes

_RECEIPTS, _PARTS = ".receipts", ".parts"


class _Export:
    def __init__(self, choice: Path, threads: int) -> None:
        self.choice, self.threads, self.recipe = choice, threads, Recipe.read(choice)
        self.folder, self.one_file = self.recipe.folder, STORES[self.recipe.store].one_file
        self.twins = [each for each in twins_of(self.folder.parent, self.recipe.pictures) if each != self.folder]
        self.notes = Notes()

    def written(self, name: str, folder: Path) -> ShardEntry | None:
        receipt = folder / _RECEIPTS / f"{name}.json"
        entries = [ShardEntry(**read_json(receipt))] if receipt.exists() else []
        if not entries and (folder / DESCRIPTION).exists():  # A copy may have left out the hidden files.
            entries = [each for own in read_description(folder).splits.values() for each in own if each.name == name]
        return next((entry for entry in entries if not damage_of(folder, self.recipe.store, entry)), None)

    def shared(self, name: str) -> ShardEntry | None:
        """Takes the shard from an export that differs only in its name, its loader settings or its kept columns."""
        store, whole = self.recipe.store, {twin: entry for twin in self.twins if (entry := self.written(name, twin))}
        if not whole:
            return None
        first, entry = next(iter(whole.items()))
        if not share_files(shard_files(first, store, entry), first, self.folder):
            self.notes.warn(f"{self.folder.parent} allows no hard links, so the export is a copy of {first.name}.")
        for twin, own in whole.items():  # A new link changes a file's stamp.
            remember_intact(twin, store, own)
        return entry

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
        if entry := self.written(name, self.folder):
            return entry
        for outdated in (self.folder / DESCRIPTION, self.folder / _RECEIPTS / f"{name}.json"):
            outdated.unlink(missing_ok=True)
        if not (entry := self.shared(name)):
            parts = [self.encode(each) for each in part_names]
            writer = ShardWriter(self.recipe.store, parts, self.recipe.classes, self.recipe.options)
            entry = writer.write(self.folder, split, name, writer.samples_left)
        write_json(self.folder / _RECEIPTS / f"{name}.json", asdict(entry))
        remember_intact(self.folder, self.recipe.store, entry)
        for each in part_names:
            shutil.rmtree(self.folder / _PARTS / each, ignore_errors=True)
        return entry

    def columns(self) -> list[Path]:
        files = {split: columns_file(self.folder, split) for split in self.recipe.splits}
        for split, file in files.items():
            if not file.exists() or sha256(file) != self.recipe.columns.sha256[split]:
                with replacing(file) as partial:
                    shutil.copyfile(columns_file(self.choice, split), partial)
        self.recipe.columns.write(self.folder)
        return [*files.values(), self.folder / COLUMNS]


def export_shard(settings: ShardSettings, threads: int) -> Notes:
    """Writes into the export's own folder. For a store of one file it only encodes, and `finish_export` packs."""
    export = _Export(settings.choice, threads)
    if not export.one_file:
        entry = export.shard(settings.split, settings.name, [settings.name])
        export.notes.watch(export.folder / entry.catalogue)
        export.notes.watch(export.folder / entry.path)
        return export.notes
    if not any((folder / f"{settings.split}.npz").exists() for folder in (export.folder, *export.twins)):
        export.encode(settings.name)
    export.notes.watch(export.folder)
    return export.notes


def finish_export(choice: Path, out: Path, threads: int) -> Notes:
    """Also mends an export: it runs again once any file has changed, and writes the damaged shards anew."""
    export = _Export(choice, threads)
    notes = export.notes
    recipe, folder, splits = export.recipe, export.folder, {}
    for split, names in recipe.splits.items():
        groups = {split: names} if export.one_file else {name: [name] for name in names}
        splits[split] = [export.shard(split, name, parts) for name, parts in groups.items()]
    shutil.rmtree(folder / _PARTS, ignore_errors=True)
    for leftover in folder.glob(".partial-*"):
        leftover.unlink()
    entries = [entry for shards in splits.values() for entry in shards]
    files = {*export.columns(), *(folder / name for entry in entries for name in (entry.catalogue, entry.path))}
    Description(recipe.store, recipe.encoding, recipe.classes, splits).write(folder)
    for file in sorted([*files, folder / DESCRIPTION]):
        notes.watch_content(file)
    write_json(out / "export.json", {"folder": str(folder), "arguments": recipe.arguments})
    counts = ", ".join(f"{sum(entry.samples for entry in shards):,} {split}" for split, shards in splits.items())
    notes.say(
        f"Exported {counts} images as {recipe.store} in {recipe.encoding} ({counted(len(entries), 'shard')}, "
        f"{format_bytes(sum(entry.bytes for entry in entries))}). Train from it with:"
    )
    return notes
