"""A folder of image files as a source."""

import errno
import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

from feedbench.buckets import Location, Url
from feedbench.errors import UserError
from feedbench.preparing.sources import storage, suffixes
from feedbench.preparing.sources.bucket_folder import list_prefix
from feedbench.preparing.sources.layout import Layout
from feedbench.preparing.sources.protocol import (
    MAX_FILE_BYTES,
    BrokenImageError,
    Entry,
    Listing,
    Read,
    Source,
    refuse_too_many,
)
from feedbench.preparing.sources.tree import File, Places, Tree, list_tree
from feedbench.units import counted, format_bytes


@dataclass
class _Walk:
    source: Source
    tree: Tree
    folders: list[str] = field(default_factory=list)
    """The first two levels, clutter included."""
    differences: list[tuple[str, str]] = field(default_factory=list)
    """Where stock ImageFolder would list something else."""
    broken_links: list[str] = field(default_factory=list)
    """Those not named like an image, which may stand for a whole class."""

    def visit(self, folder: str, above: tuple[tuple[int, int], ...], clutter: bool) -> None:
        absolute = Path(self.source.path, folder)
        identity = (absolute.stat().st_dev, absolute.stat().st_ino)
        if identity in above:
            if clutter:
                return
            raise UserError(f"{absolute}: this link leads back to a folder above it; remove the link.")
        with os.scandir(absolute) as found:
            entries = list(found)
        for entry in entries:
            path = f"{folder}/{entry.name}" if folder else entry.name
            hidden = clutter or storage.is_clutter(entry.name)
            broken = _is_broken_link(entry)
            if broken or not entry.is_dir():
                self._add_file(entry, folder, path, hidden, broken)
                continue
            if len(above) < 2 and not clutter:
                self.folders.append(path)
            if (folder or not hidden) and not storage.is_results(Path(entry)):
                self.visit(path, (*above, identity), hidden)
        refuse_too_many(self.source, len(self.tree.images))

    def _add_file(self, entry: os.DirEntry[str], folder: str, path: str, hidden: bool, broken: bool) -> None:
        name, regular = entry.name.lower(), not broken and entry.is_file()
        is_image = not hidden and (name.endswith(suffixes.IMAGES) or (regular and _looks_like_an_image(entry)))
        if is_image != name.endswith(suffixes.STOCK):
            self.differences.append((path, f"would {'skip' if is_image else 'count'} the file"))
        if is_image or (regular and not hidden and name.endswith(suffixes.UNSUPPORTED)):
            stat = entry.stat(follow_symlinks=regular)
            files = self.tree.images if is_image else self.tree.unsupported
            files.append(File(folder, entry.name, stat.st_size if regular else -1, stat.st_mtime_ns))
        elif not hidden and (broken or regular):
            (self.broken_links if broken else self.tree.others).append(path)


def _is_broken_link(entry: os.DirEntry[str]) -> bool:
    try:
        if entry.is_symlink():
            entry.stat()
    except OSError as error:
        if error.errno not in (errno.ENOENT, errno.ELOOP, errno.ENOTDIR):
            raise
        return True
    return False


def _looks_like_an_image(entry: os.DirEntry[str]) -> bool:
    if entry.name.lower().endswith(suffixes.TEXTS) or not os.access(entry.path, os.R_OK):
        return False
    return suffixes.starts_like_an_image(storage.read_range(Path(entry), 0, 12))


def recognises(path: Location) -> bool:
    return storage.is_folder(path)


def list_entries(source: Source) -> Listing:
    if isinstance(prefix := source.location, Url):
        return list_prefix(source, prefix)
    walk = _Walk(source, Tree([], [], [], lambda path: Path(source.path, path).read_bytes()))
    walk.visit("", (), False)
    listing = list_tree(source, walk.tree, partial(_compare_with_imagefolder, walk))
    if links := walk.broken_links:
        listing.left_out.append(f"{counted(len(links), 'broken link')}, such as {min(links)}")
        listing.warnings.insert(0, f"Left out: {listing.left_out[-1]}.")
    return listing


def _compare_with_imagefolder(walk: _Walk, layout: Layout, places: Places, classes: list[str]) -> list[str]:
    if walk.source.class_depth is not None or walk.source.exclude or walk.source.numbering:
        return []
    splits, stock = list(layout.splits), set(places.values())
    if not layout.stock:
        folder = min(folder for folder, (_, label) in places.items() if label)
        unwrapped = (
            f'The class of {folder} is read as "{places[folder][1]}", where torchvision\'s stock ImageFolder would '
            "take a folder above it. To choose the level yourself, set source.class_depth."
        )
        return [unwrapped] if splits == [""] else []
    differences = [(path, text) for path, text in walk.differences if "/" in path]
    if splits != [""]:
        differences = [(path, text) for path, text in differences if path.partition("/")[0] in splits]
    for folder in walk.folders:
        split, _, label = folder.rpartition("/")
        if split in splits and (splits.index(split), label) not in stock:
            differences.append((folder, "would make a class of"))
    for number, split in enumerate(splits):
        missing = [label for label in classes if (number, label) not in stock]
        if missing and len(missing) < len(classes):
            differences.append((f"{split}/{missing[0]}", "would number the classes without the missing"))
    if not differences:
        return []
    path, text = min(differences)
    return [f"The manifest's indices do not apply to torchvision's stock ImageFolder, which {text} {path}."]


def file_of(source: Source, entry: Entry) -> Location:
    return source.location / (os.fsdecode(bytes.fromhex(entry.locator)) if entry.locator else entry.path)


def refuse_unreadable(entry: Entry) -> None:
    if entry.size < 0:
        raise BrokenImageError("missing, a broken link, or not a regular file")
    if entry.size > MAX_FILE_BYTES:
        raise BrokenImageError(f"{format_bytes(entry.size)} is past the limit of 1 GiB for one file")


def read_listed_file(path: Location, entry: Entry) -> bytes:
    """The file's bytes, provided that it is still the one that was listed."""
    refuse_unreadable(entry)
    if isinstance(path, Url):
        return path.read(stamp=entry.mtime_ns)
    try:
        with path.open("rb") as file:
            content, stat = file.read(), os.fstat(file.fileno())
    except FileNotFoundError:
        raise UserError(f"{path}: this file vanished after the source was listed; {storage.AGAIN}.") from None
    except OSError as error:
        raise UserError(f"{path}: cannot be read ({error.strerror}); mend that or remove it, and run again.") from None
    if (stat.st_size, stat.st_mtime_ns) != (entry.size, entry.mtime_ns):
        raise UserError(f"{path}: this file changed after the source was listed; {storage.AGAIN}.")
    return content


@contextmanager
def open_reader(source: Source) -> Iterator[Read]:
    yield lambda entry: read_listed_file(file_of(source, entry), entry)
