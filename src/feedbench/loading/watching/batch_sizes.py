"""How many samples are in a batch that somebody else's loader made."""

from collections.abc import Mapping
from typing import Any


def pictures_in(batch: Any) -> Any:
    """The first array in nested tuples, lists and dicts, or a list of single pictures, or None."""
    if getattr(batch, "shape", None):
        return batch
    parts = batch.values() if isinstance(batch, Mapping) else batch if isinstance(batch, list | tuple) else ()
    for part in parts:
        # Detection loaders leave their pictures unstacked, since the sizes differ.
        if isinstance(part, list | tuple) and part and getattr(part[0], "ndim", 0) == 3:
            return part
        if (found := pictures_in(part)) is not None:
            return found
    return None


def samples_in(batch: Any) -> int | None:
    found = pictures_in(batch)
    return None if found is None else len(found) if isinstance(found, list | tuple) else int(found.shape[0])
