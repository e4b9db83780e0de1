"""Points out files of boxes that lie unread beside the pictures, once it has tried to read some."""

import posixpath
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from feedbench.errors import UserError
from feedbench.loading.folders.rules import setting
from feedbench.loading.folders.splits import without_split_word
from feedbench.loading.samples.source_targets import Targets, add_boxes
from feedbench.preparing.sources.protocol import Beside, Listing, Source
from feedbench.preparing.sources.sidecars import stem_of

# A folder is listed anew in every run, so the trials must stay quick.
_TRIED_FILES, _TRIED_GROUPS, _MOST_JSON_BYTES, _MOST_FOLDERS = 20, 4, 2**25, 4


def _candidates(pictures: list[str], others: list[str]) -> Iterator[tuple[list[str], list[str]]]:
    """What `source.boxes` would name, and the files to try."""
    stems = set(map(stem_of, pictures))
    for suffix in (".xml", ".txt"):
        if own := [path for path in others if path.endswith(suffix) and stem_of(path) in stems]:
            folders = sorted(set(map(posixpath.dirname, own)))
            yield folders if len(folders) <= _MOST_FOLDERS else [posixpath.commonpath(folders)], own[:_TRIED_FILES]
    groups: dict[str, list[str]] = {}
    for path in others:
        if path.endswith(".json") and stem_of(path) not in stems:
            groups.setdefault(without_split_word(path), []).append(path)
    for files in sorted(groups.values(), key=lambda files: "instances" not in files[0])[:_TRIED_GROUPS]:
        yield files, files


def about_boxes(source: Source, listing: Listing, beside: Beside) -> str:
    """A sentence, or ""."""
    if not beside.folder:
        return ""
    pictures = [f"{beside.folder}/{path}" for path in listing.entries["path"].tolist()]
    for named, files in _candidates(pictures, [f"{beside.folder}/{path}" for path in beside.paths]):
        with suppress(UserError, OSError):
            if sum(Path(file).stat().st_size for file in files) > _MOST_JSON_BYTES:
                found = posixpath.basename(files[0]).startswith("instances_")  # As COCO's own are named.
            else:
                add_boxes(targets := Targets(), pictures, files, source)
                found = bool(targets.boxes and len(targets.boxes.labels))
            if found:
                cure = setting(boxes=named if named[1:] else named[0])
                return (
                    f"To deliver the boxes in files such as {posixpath.basename(files[0])}, set source.boxes: {cure}."
                )
    return ""
