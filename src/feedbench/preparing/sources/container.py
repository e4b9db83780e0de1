"""Notices a change to a source that is one file, whose pictures have no modification times of their own."""

from pathlib import Path

from feedbench.digests import fingerprint
from feedbench.errors import UserError
from feedbench.preparing.sources.protocol import Entry, Source


def stamp_of(source: Source) -> int:
    """A number that changes when the source's one file does."""
    return int(fingerprint(Path(source.path))[:15], 16)


def refuse_if_changed(source: Source, entry: Entry, stamp: int) -> None:
    if entry.mtime_ns != stamp:
        raise UserError(f"{source.path}: this file changed after it was listed; run again, without rescan: false.")
