"""A zip or tar archive, through Python's zipfile or tarfile with an index of the members, and Pillow."""

import tarfile
import zipfile
from pathlib import Path
from typing import Any

import pandas as pd

from feedbench.loading.engines.dataloader import MapEngine
from feedbench.loading.engines.protocol import Engine, Settings
from feedbench.preparing.sources.members import file_and_offset
from feedbench.preparing.sources.protocol import Source, entries_of
from feedbench.preparing.sources.shards import root_of
from feedbench.studies.loaders.baselines.imagefolder import ContainerBatches


class MemberBatches(ContainerBatches):
    """A compressed tar has no random access, so it is read from its unpacked copy, as its user would."""

    def __init__(self, source: Source, rows: pd.DataFrame, settings: Settings) -> None:
        root = root_of(Path(source.path))
        self.places = [
            (Path(str(file)), offset)
            for file, offset in (file_and_offset(source, root, entry.locator) for entry in entries_of(rows))
        ]
        self._opened: dict[Path, tuple[Any, dict[int, zipfile.ZipInfo] | None]] = {}
        super().__init__(source, rows, settings)

    def files(self) -> list[Path]:
        return list(dict.fromkeys(path for path, _ in self.places))

    def read(self, position: int) -> bytes:
        path, offset = self.places[position]
        if path not in self._opened:
            archive: Any = tarfile.TarFile(path) if tarfile.is_tarfile(path) else zipfile.ZipFile(path)
            is_zip = isinstance(archive, zipfile.ZipFile)
            self._opened[path] = archive, {each.header_offset: each for each in archive.infolist()} if is_zip else None
        archive, by_offset = self._opened[path]
        if by_offset:
            return bytes(archive.read(by_offset[offset]))
        member = tarfile.TarInfo()
        member.offset_data, member.size = offset, self.entries[position].size
        return bytes(archive.extractfile(member).read())

    def close(self) -> None:
        while self._opened:
            self._opened.popitem()[1][0].close()


def make(source: Source, rows: pd.DataFrame, settings: Settings) -> Engine:
    return MapEngine(MemberBatches(source, rows, settings), len(rows), settings)
