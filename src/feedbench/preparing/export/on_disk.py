"""Keeps an export's shards in its folder on a disk, where they were written."""

import errno
import shutil
from collections.abc import Iterable
from dataclasses import asdict
from pathlib import Path

from feedbench.files import read_json, replacing, sha256, write_json
from feedbench.loading.integrity import damage_of, remember_intact, shard_files
from feedbench.loading.stores.columns import COLUMNS, columns_file
from feedbench.loading.stores.dataset import DESCRIPTION, Description, ShardEntry, read_description
from feedbench.notes import Notes
from feedbench.preparing.export.folders import twins_of
from feedbench.preparing.export.spec import ExportSpec

_RECEIPTS = ".receipts"


def _share_files(files: Iterable[Path], twin: Path, folder: Path) -> bool:
    """Hard links leave each folder whole, to be moved or deleted alone. False where they had to be copies."""
    linked = True
    for file in files:
        target = folder / file.relative_to(twin)
        target.parent.mkdir(parents=True, exist_ok=True)
        target.unlink(missing_ok=True)
        try:
            target.hardlink_to(file)
        except OSError as error:
            if error.errno not in (errno.EPERM, errno.EXDEV, errno.ENOTSUP, errno.ENOSYS, errno.EMLINK):
                raise
            shutil.copyfile(file, target)
            linked = False
    return linked


class OnDisk:
    def __init__(self, spec: ExportSpec, notes: Notes) -> None:
        self._spec, self._notes, self._folder = spec, notes, spec.folder
        self._twins = [each for each in twins_of(spec.folder.parent, spec.pictures) if each != spec.folder]

    def _whole_in(self, folder: Path, name: str) -> ShardEntry | None:
        receipt = folder / _RECEIPTS / f"{name}.json"
        entries = [ShardEntry(**read_json(receipt))] if receipt.exists() else []
        if not entries and (folder / DESCRIPTION).exists():  # A copy may have left out the hidden files.
            entries = [each for own in read_description(folder).splits.values() for each in own if each.name == name]
        return next((entry for entry in entries if not damage_of(folder, self._spec.store, entry)), None)

    def _shared(self, name: str) -> ShardEntry | None:
        """Takes the shard from an export that differs only in its name, its loader settings or its kept columns."""
        store, whole = self._spec.store, {twin: own for twin in self._twins if (own := self._whole_in(twin, name))}
        if not whole:
            return None
        first, entry = next(iter(whole.items()))
        if not _share_files(shard_files(first, store, entry), first, self._folder):
            self._notes.warn(f"{self._folder.parent} allows no hard links, so the export is a copy of {first.name}.")
        for twin, own in whole.items():  # A new link changes a file's stamp.
            remember_intact(twin, store, own)
        self.keep(entry)
        return entry

    def has(self, name: str) -> bool:
        return any((folder / f"{name}.npz").exists() for folder in (self._folder, *self._twins))

    def whole(self, name: str) -> ShardEntry | None:
        if entry := self._whole_in(self._folder, name):
            return entry
        for outdated in (self._folder / DESCRIPTION, self._folder / _RECEIPTS / f"{name}.json"):
            outdated.unlink(missing_ok=True)
        return self._shared(name)

    def keep(self, entry: ShardEntry) -> None:
        write_json(self._folder / _RECEIPTS / f"{entry.name}.json", asdict(entry))
        remember_intact(self._folder, self._spec.store, entry)

    def local_files(self, entry: ShardEntry) -> list[Path]:
        return [self._folder / entry.catalogue, self._folder / entry.path]

    def finish(self, description: Description, choice: Path) -> None:
        folder, columns = self._folder, self._spec.columns
        for leftover in folder.glob(".partial-*"):
            leftover.unlink()
        files = {folder / COLUMNS, folder / DESCRIPTION}
        for split, entries in description.splits.items():
            file = columns_file(folder, split)
            if not file.exists() or sha256(file) != columns.sha256[split]:
                with replacing(file) as partial:
                    shutil.copyfile(columns_file(choice, split), partial)
            files |= {file, *(each for entry in entries for each in self.local_files(entry))}
        columns.write(folder)
        description.write(folder)
        for file in sorted(files):
            self._notes.watch_content(file)
