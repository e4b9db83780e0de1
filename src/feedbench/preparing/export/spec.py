"""What `choose_export` has settled, as the stages that write the export read it."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter

from feedbench.files import read_json, write_json
from feedbench.loading.stores.columns import Columns
from feedbench.preparing.encoding.settings import WriteOptions
from feedbench.preparing.sources.protocol import Source
from feedbench.settings import as_plain


@dataclass(frozen=True)
class Upload:
    url: str
    shards_url: str
    """The export that holds the shards, which is this one unless another had them first."""
    storage_options: dict[str, Any]


@dataclass(frozen=True)
class ExportSpec:
    store: str
    encoding: str
    classes: list[str]
    options: WriteOptions
    seed: int
    folder: Path
    source: Source
    splits: dict[str, list[str]]
    """The names of each split's shards."""
    pictures: str
    """The part of the folder's name that it shares with the exports that have the same shards."""
    columns: Columns
    arguments: dict[str, Any]
    """What `open_loader` must be given to do as was measured."""
    cautions: list[str]
    """Warnings that stand beside the line to paste, where no long list of others can crowd them out."""
    upload: Upload | None = None
    """With this, `folder` holds only the shards that are in progress."""
    has_targets: bool = False
    """The source has masks or boxes."""
    box_classes: list[str] = field(default_factory=list)

    def write(self, choice: Path) -> None:
        write_json(choice / "export.json", as_plain(self))

    @classmethod
    def read(cls, choice: Path) -> "ExportSpec":
        return TypeAdapter(cls).validate_python(read_json(choice / "export.json"))
