"""The paths of a listing, which the stores keep each picture under. They are unique and never lead upwards."""

import posixpath
from collections import Counter


def unique(paths: list[str]) -> list[str]:
    """A path that comes again gets `~2` and so on."""
    paths, taken, seen = list(paths), set(paths), Counter[str]()
    for row, path in enumerate(paths if len(taken) < len(paths) else []):
        seen[path] += 1
        stem, suffix = posixpath.splitext(path)
        while seen[path] > 1 and paths[row] in taken:
            paths[row] = f"{stem}~{seen[path]}{suffix}"
            seen[path] += paths[row] in taken
        taken.add(paths[row])
    return paths


def inside(name: str) -> str | None:
    """A member's name as a relative path, or None if it leads upwards."""
    parts = [part for part in name.replace("\\", "/").split("/") if part not in ("", ".")]
    return None if ".." in parts or not parts else "/".join(parts)
