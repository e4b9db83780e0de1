"""One split of an export at a URL: what its JSON files say, and where its objects lie."""

import json
import threading
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path, PurePosixPath

from feedbench.buckets import ChangedObjectError, DeniedError, MissingBucketError, MissingObjectError, Url
from feedbench.errors import UserError
from feedbench.loading.remote.location import SHARDS_FROM, UPLOADED, parse_shards_from
from feedbench.loading.stores import STORES
from feedbench.loading.stores.columns import COLUMNS, columns_file, parse_columns
from feedbench.loading.stores.dataset import (
    DESCRIPTION,
    LOADER_SETTINGS,
    ShardEntry,
    parse_description,
    parse_loader_settings,
)

SMALL_REQUESTS = 32
_PARSERS = {LOADER_SETTINGS: parse_loader_settings, COLUMNS: parse_columns, SHARDS_FROM: parse_shards_from}
_counting = threading.Lock()


class RemoteSplit:
    """It asks for nothing but objects by their names, so a bucket need not allow listing."""

    def __init__(self, url: Url, name: str | None) -> None:
        self.url, self.fetched_bytes = url, 0
        self._holder = url
        """The export in which the shards and their catalogues lie."""
        with ThreadPoolExecutor(1 + len(_PARSERS)) as pool:
            described, others = pool.submit(self._description), pool.map(self._optional, _PARSERS)
            found = zip((DESCRIPTION, *_PARSERS), (described.result(), *others), strict=True)
        self.documents = {file: content for file, content in found if content is not None}
        self.description = parse_description(self.documents[DESCRIPTION], url / DESCRIPTION)
        parsed = {
            file: parse(self.documents[file], url / file) for file, parse in _PARSERS.items() if file in self.documents
        }
        self.name = self.description.split_named(name, url)
        self.kind, self.entries = STORES[self.description.store], self.description.splits[self.name]
        other = str(parsed.get(SHARDS_FROM, ""))
        self.refuse_paths([self.name, other, *(file for entry in self.entries for file in (entry.name, entry.path))])
        self._holder = url.parent / other if other else url
        self.catalogues = [entry.catalogue for entry in self.entries]
        """The names of the .npz files, with that of the fields."""
        self.catalogues += [columns_file(Path(), self.name).name] if COLUMNS in self.documents else []

    def _description(self) -> bytes:
        try:
            return self.read(DESCRIPTION)
        except MissingBucketError:
            raise
        except MissingObjectError:
            raise UserError(
                f"{self.url}: no {DESCRIPTION} here; this is not an export, or the export has not finished. Pictures "
                f"at a URL must be exported first: feedbench run export --config images={self.url}"
            ) from None

    def _optional(self, name: str) -> bytes | None:
        try:
            return self.read(name)
        except MissingObjectError:
            return None
        except DeniedError:
            try:
                self.at(name).objects()
            except DeniedError:  # Whoever may not list is not told that an object is missing.
                return None
            raise

    def at(self, name: str) -> Url:
        return (self.url if name.endswith(columns_file(Path(), "").name) else self._holder) / name

    def read(self, name: str, start: int = 0, size: int | None = None) -> bytes:
        data = self.at(name).read(start, size)
        with _counting:
            self.fetched_bytes += len(data)
        return data

    def sizes(self, names: list[str]) -> dict[str, int]:
        def size(name: str) -> int:
            if not (found := self.at(name).info()):
                raise self.changed(name, "it is missing")
            return found.size

        with ThreadPoolExecutor(SMALL_REQUESTS) as pool:
            return dict(zip(names, pool.map(size, names), strict=True))

    def objects_in(self, entry: ShardEntry) -> dict[str, int]:
        """The names and sizes of the files of a shard that is a folder."""
        try:
            return {f"{entry.path}/{name}": found.size for name, found in self.at(entry.path).objects().items()}
        except DeniedError:
            with suppress(MissingObjectError, ValueError, KeyError, TypeError):
                uploaded = json.loads(self.read(f"{UPLOADED}/{entry.name}.json"))["stamps"]
                return self.sizes([name for name in uploaded if name.startswith(f"{entry.path}/")])
            raise

    def refuse_paths(self, names: Iterable[str]) -> None:
        for name in names:
            if name.startswith("/") or ".." in PurePosixPath(name).parts:
                raise UserError(f'{self.url} is damaged: it names the file "{name}" outside itself; export it again.')

    def changed(self, name: str, damage: str) -> ChangedObjectError:
        return ChangedObjectError(f"{self.at(name)}: changed since the export: {damage}. Run the export target again.")
