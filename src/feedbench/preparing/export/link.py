"""Points results/<name>/export at the export, and tells how to open it."""

import os
from pathlib import Path

from feedbench.errors import UserError
from feedbench.files import read_json


def opening_line(finished: Path) -> str:
    """Made when it is shown, since the working folder may have moved since the export."""
    export = read_json(finished / "export.json")
    arguments = [repr(export.get("url") or str(Path(export["folder"]).absolute()))]
    arguments += [f"{name}={value!r}" for name, value in export["arguments"].items()]
    return f"  loader = feedbench.open_loader({', '.join(arguments)})"


def link_export(finished: Path, link: Path) -> None:
    folder = Path(read_json(finished / "export.json")["folder"])
    if link.exists() and not link.is_symlink():
        raise UserError(f"{link} is in the way of the link to {folder}; move it.")
    link.parent.mkdir(parents=True, exist_ok=True)
    link.unlink(missing_ok=True)
    link.symlink_to(folder if folder.is_absolute() else os.path.relpath(folder.resolve(), link.parent.resolve()))
