"""Uploads each of an export's shards once it is written, and takes it off the local disk.

A shard counts as uploaded once its receipt is. The receipt has the stamp of each object, so a changed one is noticed.
"""

import json
import shutil
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict
from pathlib import Path

from feedbench.buckets import MissingObjectError, ObjectInfo, Url
from feedbench.files import write_json
from feedbench.loading.integrity import shard_files
from feedbench.loading.remote.location import SHARDS_FROM, UPLOADED, write_location, write_shards_from
from feedbench.loading.stores.columns import COLUMNS, columns_file
from feedbench.loading.stores.dataset import DESCRIPTION, Description, ShardEntry
from feedbench.notes import Notes
from feedbench.preparing.export.spec import ExportSpec, Upload

_RECEIPT_VERSION, _AT_ONCE = 1, 16


class InBucket:
    def __init__(self, spec: ExportSpec, upload: Upload, notes: Notes, mending: bool) -> None:
        """With `mending`, the objects are compared with their receipts, which takes a listing of them all."""
        self._spec, self._notes, self._folder = spec, notes, spec.folder
        self._own, self._shards = (Url(each, upload.storage_options) for each in (upload.url, upload.shards_url))
        self._listing = self._shards.objects() if mending else None

    def _receipt(self, name: str) -> Url:
        return self._shards / f"{UPLOADED}/{name}.json"

    def _unchanged(self, stamps: dict[str, int]) -> bool:
        listing = self._listing
        return listing is None or all(name in listing and listing[name].stamp == stamps[name] for name in stamps)

    def has(self, name: str) -> bool:
        return self._receipt(name).exists()

    def whole(self, name: str) -> ShardEntry | None:
        try:
            receipt = json.loads(self._receipt(name).read())
            entry = ShardEntry(**receipt["entry"]) if self._unchanged(receipt["stamps"]) else None
        except (MissingObjectError, ValueError, KeyError, TypeError):
            entry = None
        if entry:
            self._note_uploaded(entry)
        elif self._listing is not None and (self._own / DESCRIPTION).exists():
            (self._own / DESCRIPTION).remove()
        return entry

    def _upload(self, file: Path) -> ObjectInfo:
        target = self._shards / file.relative_to(self._folder).as_posix()
        target.upload(file)
        if (found := target.info()) is None or found.size != file.stat().st_size:
            raise OSError(f"{target} does not have the size that was uploaded")
        return found

    def keep(self, entry: ShardEntry) -> None:
        files = shard_files(self._folder, self._spec.store, entry)
        with ThreadPoolExecutor(_AT_ONCE) as pool:
            found = zip(files, pool.map(self._upload, files), strict=True)
            stamps = {file.relative_to(self._folder).as_posix(): each.stamp for file, each in found}
        receipt = {"format_version": _RECEIPT_VERSION, "entry": asdict(entry), "stamps": stamps}
        self._receipt(entry.name).write(json.dumps(receipt).encode())
        for file in files:
            file.unlink()
        self._note_uploaded(entry)

    def _note_uploaded(self, entry: ShardEntry) -> None:
        write_json(self.local_files(entry)[0], asdict(entry))

    def local_files(self, entry: ShardEntry) -> list[Path]:
        """Planning asks the disk whether each shard is there, since asking the bucket would take a request each."""
        return [self._folder / UPLOADED / f"{entry.name}.json"]

    def finish(self, description: Description, choice: Path) -> None:
        folder = self._folder
        self._spec.columns.write(folder)
        description.write(folder)
        files = [*(columns_file(choice, split) for split in description.splits), folder / COLUMNS]
        if self._shards != self._own:
            write_shards_from(folder, self._shards.name)
            files.append(folder / SHARDS_FROM)
        elif (self._own / SHARDS_FROM).exists():  # The other export was deleted, and this one has taken its shards.
            (self._own / SHARDS_FROM).remove()
        for file in (*files, folder / DESCRIPTION):
            (self._own / file.name).upload(file)
        for leftover in set(folder.iterdir()) - {folder / UPLOADED}:
            shutil.rmtree(leftover) if leftover.is_dir() else leftover.unlink()
        self._notes.watch(write_location(folder, self._own.url, self._own.options))
        for prefix in {self._own, self._shards}:
            self._notes.watch_objects(prefix)
