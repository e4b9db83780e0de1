"""Notices a change to a source that is one file, whose pictures have no modification times of their own."""

from pathlib import Path

from feedbench.digests import fingerprint
from feedbench.errors import UserError
from feedbench.preparing.sources import SOURCES
from feedbench.preparing.sources.protocol import Entry, Source
from feedbench.preparing.sources.shards import shards_fingerprint


def stamp_of(source: Source) -> int:
    """A number that changes when the source's file does, or one of its few."""
    return int((shards_fingerprint(source) if SOURCES[source.kind].shards else fingerprint(Path(source.path)))[:15], 16)


def refuse_if_changed(source: Source, entry: Entry, stamp: int) -> None:
    if entry.mtime_ns != stamp:
        raise UserError(f"{source.path}: this file changed after it was listed; run again, without rescan: false.")
