"""Points results/<name>/export at the export, and leaves there the settings that its loader starts from."""

import os
from pathlib import Path

from feedbench.errors import UserError
from feedbench.files import read_json, write_json
from feedbench.loading.stores.dataset import LOADER_SETTINGS


def link_export(finished: Path, link: Path) -> None:
    export = read_json(finished / "export.json")
    folder = Path(export["folder"])
    write_json(folder / LOADER_SETTINGS, {"format_version": 1, **export["loader"]})
    if link.exists() and not link.is_symlink():
        raise UserError(f"{link} is in the way of the link to {folder}; move it.")
    link.parent.mkdir(parents=True, exist_ok=True)
    link.unlink(missing_ok=True)
    link.symlink_to(folder if folder.is_absolute() else os.path.relpath(folder.resolve(), link.parent.resolve()))
