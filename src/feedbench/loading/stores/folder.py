"""A file per image in class folders, as torchvision's ImageFolder reads them. A split's shards share one tree."""

import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path, PurePosixPath

import numpy as np

from feedbench.loading.stores.protocol import Catalogue, RandomAccessStore, Read, Shard, as_array

_UNLABELLED = "unlabelled"


def _safe(name: str) -> str:
    return re.sub(r"[/\\\x00-\x1f]|^\.", "_", name).encode()[:150].decode(errors="ignore")


def class_folders(classes: Sequence[str]) -> list[str]:
    """ImageFolder numbers the classes in sorted order, so names that would not give our numbers get them in front."""
    plain = all(name == _safe(name) and name not in ("", _UNLABELLED) for name in classes)
    if plain and list(classes) == sorted(set(classes)):
        return list(classes)
    return [f"{number:0{len(str(len(classes)))}d}-{_safe(name)}" for number, name in enumerate(classes)]


class FolderStore(RandomAccessStore):
    def location(self, folder: Path, split: str, name: str) -> Path:
        return folder / split

    def keys(self, catalogue: Catalogue, classes: Sequence[str]) -> list[str]:
        folders = [*class_folders(classes), _UNLABELLED]
        rows = zip(*(catalogue[name].tolist() for name in ("class_id", "index", "path", "format")), strict=True)
        return [
            f"{folders[class_id]}/{index:08d}-{_safe(PurePosixPath(path.decode()).stem)}.{suffix.decode()}"
            for class_id, index, path, suffix in rows
        ]

    def files(self, shard: Shard) -> list[Path]:
        return [shard.path / key for key in shard.texts("key")]

    def write(self, shard: Shard, contents: Iterable[bytes]) -> None:
        files = self.files(shard)
        for folder in {file.parent for file in files}:
            folder.mkdir(parents=True, exist_ok=True)
        for file, content in zip(files, contents, strict=True):
            file.write_bytes(content)

    @contextmanager
    def open(self, shard: Shard, mapped: bool) -> Iterator[Read]:
        keys, root = shard.catalogue["key"], bytes(shard.path) + b"/"

        def read(position: int) -> np.ndarray:
            with open(root + keys[position], "rb", buffering=0) as file:  # noqa: PTH123 (a Path per sample is slow)
                return as_array(file.read())

        yield read

    def labels(self, shard: Shard) -> list[int]:
        numbers = {name: number for number, name in enumerate(class_folders(shard.classes))}
        return [numbers.get(key.partition("/")[0], -1) for key in shard.texts("key")]


STORE = FolderStore()
