"""What an export holds beside its shards: each sample's size in the source, and the columns of `source.keep`.

`fields.json` describes them, and each split has `<split>.fields.npz`, in stored order.
"""

from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Literal

from feedbench.errors import UserError
from feedbench.files import sha256, write_json
from feedbench.loading.stores.arrays import MappedArrays
from feedbench.loading.stores.documents import reading_document, with_checksum

COLUMNS = "fields.json"
BUILT_IN = ("index", "path", "crop", "padding")
"""The fields that need no kept column."""
SOURCE_SIZE = "source_size"
_VERSION = 1

Layout = Literal["array", "ragged", "json"]
"""Numbers of one shape; lists of those, of any length; or anything else."""


@dataclass(frozen=True)
class Columns:
    kept: dict[str, Layout]
    """Column n has the array `values<n>` and, unless its layout is `array`, `starts<n>` and `lengths<n>`."""
    sha256: dict[str, str]
    """Of each split's file."""

    def write(self, folder: Path) -> None:
        write_json(folder / COLUMNS, with_checksum({"format_version": _VERSION, **asdict(self)}))

    def arrays(self, folder: Path, split: str, mapped: bool = True) -> MappedArrays:
        file = columns_file(folder, split)
        if not file.is_file() or sha256(file) != self.sha256.get(split):
            raise UserError(f"{file} is missing or damaged; copy it again, or run the export target again.")
        return MappedArrays(file, mapped)


def columns_file(folder: Path, split: str) -> Path:
    return folder / f"{split}.fields.npz"


def parse_columns(content: bytes, file: object) -> Columns:
    with reading_document(content, file, _VERSION) as values:
        return Columns(dict(values["kept"]), dict(values["sha256"]))


def read_columns(folder: Path) -> Columns | None:
    return parse_columns(file.read_bytes(), file) if (file := folder / COLUMNS).exists() else None
