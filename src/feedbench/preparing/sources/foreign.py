"""Says what a source holds in which no picture was found, and how to get at its pictures."""

import posixpath
from contextlib import suppress

from feedbench.errors import UserError
from feedbench.loading.folders import suffixes
from feedbench.preparing.sources import SOURCES
from feedbench.preparing.sources.protocol import Beside
from feedbench.tables.binary_files import HEAD_BYTES, kind_of_binary

_MOST_PROBED = 20


def what_it_holds(beside: Beside) -> str:
    """A sentence, or "" if none of the files is of a known kind."""
    files = sorted(beside.paths, key=lambda path: (path.lower().endswith(suffixes.DOCUMENTS), path))
    containers = (".h5", ".hdf5", ".ffcv", ".beton", *(each for kind in SOURCES.values() for each in kind.shards))
    for path in files[:_MOST_PROBED]:
        if path.lower().endswith(containers):
            place = (
                f"give {posixpath.join(beside.folder, path)} itself" if beside.folder else "unpack it, and give that"
            )
            return f"If {path} holds them, {place} as `images`."
        with suppress(UserError, OSError):
            if kind := kind_of_binary(path, beside.head(path, HEAD_BYTES)):
                return f"{path} is {kind}."
    return ""
