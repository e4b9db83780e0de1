"""A converted dataset: a folder of shards, a catalogue beside each, and `feedbench.json`, which describes them.

The benchmarked samples and the exports have this one form. docs/reference/export.md specifies it.
"""

import hashlib
from collections.abc import Iterable
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from feedbench.errors import UserError, nearest
from feedbench.files import replacing, write_json
from feedbench.loading.stores import STORES
from feedbench.loading.stores.documents import reading_document, with_checksum

DESCRIPTION = "feedbench.json"
LOADER_SETTINGS = "loader.json"
DATASET_VERSION = 3
"""From version 2 on, a catalogue has the column `orientation`. Only an export with masks or boxes is of version 3."""
RUNS = {"mask_ends": ("masks",), "box_ends": ("boxes", "box_labels")}
"""A catalogue's arrays in which each sample has a run of rows, by the column that says where those end."""
LOADER_VERSION = 1


@dataclass(frozen=True)
class ShardEntry:
    name: str
    """The catalogue is `<name>.npz`."""
    path: str
    samples: int
    bytes: int
    fixed_bytes: int
    sha256: str
    """Of the catalogue followed by the shard's files."""

    @property
    def catalogue(self) -> str:
        return f"{self.name}.npz"


@dataclass(frozen=True)
class Description:
    store: str
    encoding: str
    classes: list[str]
    splits: dict[str, list[ShardEntry]]
    has_targets: bool = False
    """Its catalogues hold masks or boxes."""
    box_classes: list[str] = field(default_factory=list)

    def split_named(self, name: str | None, folder: object) -> str:
        """None stands for the first."""
        if name is not None and name not in self.splits:
            raise UserError(f'{folder}: no split "{name}"; {nearest(name, self.splits)}')
        return next(iter(self.splits)) if name is None else name

    def document(self) -> dict[str, Any]:
        return with_checksum({"format_version": DATASET_VERSION if self.has_targets else 2, **asdict(self)})

    def write(self, folder: Path) -> None:
        write_json(folder / DESCRIPTION, self.document())


def parse_description(content: bytes, file: object) -> Description:
    with reading_document(content, file, DATASET_VERSION) as values:
        if values["store"] not in STORES:
            raise UserError(f"{file}: written by a newer feedbench, for the store {values['store']}; upgrade.")
        splits = {name: [ShardEntry(**each) for each in shards] for name, shards in values["splits"].items()}
        targets = values.get("has_targets", False), values.get("box_classes", [])
        return Description(values["store"], values["encoding"], values["classes"], splits, *targets)


def read_description(folder: Path) -> Description:
    file = folder / DESCRIPTION
    if not file.is_file():
        raise UserError(f"{folder}: no {DESCRIPTION} here; this is not an export, or the export has not finished.")
    return parse_description(file.read_bytes(), file)


def parse_loader_settings(content: bytes, file: object) -> dict[str, Any]:
    with reading_document(content, file, LOADER_VERSION) as values:
        return values


def read_catalogue(path: Path, columns: tuple[str, ...] | None = None) -> dict[str, np.ndarray]:
    with np.load(path) as file:
        return {name: file[name] for name in columns or file.files}


def write_catalogue(path: Path, catalogue: dict[str, Any]) -> None:
    with replacing(path) as partial, partial.open("wb") as file:
        np.savez(file, **catalogue)


def checksum(files: Iterable[Path]) -> str:
    hashed = hashlib.sha256()
    for path in files:
        with path.open("rb", buffering=0) as file:
            while block := file.read(2**20):
                hashed.update(block)
    return hashed.hexdigest()


def as_texts(texts: Iterable[str]) -> np.ndarray:
    return np.array([text.encode() for text in texts], np.bytes_)
