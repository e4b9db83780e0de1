"""Class folders, with or without splits, or a flat folder. The order is that of torchvision's ImageFolder."""

import errno
import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

import pandas as pd

from feedbench.errors import UserError
from feedbench.preparing.sources.config import SPLITS
from feedbench.preparing.sources.protocol import (
    UNLABELLED,
    BrokenImageError,
    Entry,
    Listing,
    Read,
    Source,
    refuse_too_many,
)
from feedbench.units import counted, format_bytes

MAX_FILE_BYTES = 2**30
_STOCK_SUFFIXES = (".jpg", ".jpeg", ".png", ".ppm", ".bmp", ".pgm", ".tif", ".tiff", ".webp")
_IMAGE_SUFFIXES = (*_STOCK_SUFFIXES, ".gif", ".jfif", ".jpe", ".pbm", ".avif", ".jp2", ".heic", ".heif")
# Labels often lie beside the pictures, a file each, and opening them all would double the cost of listing.
_TEXT_SUFFIXES = (".xml", ".json", ".txt")
_SIGNATURES = (b"\xff\xd8\xff", b"\x89PNG", b"GIF87a", b"GIF89a", b"II*\0", b"MM\0*")
_Places = dict[str, tuple[int, str]]


@dataclass
class _Walk:
    source: Source
    images: list[tuple[str, str, int, int]] = field(default_factory=list)
    """Folder, name, size and modification time."""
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
            hidden = clutter or entry.name.startswith(".") or entry.name == "__MACOSX"
            broken = _is_broken_link(entry)
            if broken or not entry.is_dir():
                self._add_file(entry, folder, path, hidden, broken)
                continue
            if len(above) < 2 and not clutter:
                self.folders.append(path)
            # A results folder inside the source holds our own copies of the pictures.
            if (folder or not hidden) and not Path(entry.path, "cache", "run.lock").exists():
                self.visit(path, (*above, identity), hidden)
        refuse_too_many(self.source, len(self.images))

    def _add_file(self, entry: os.DirEntry[str], folder: str, path: str, hidden: bool, broken: bool) -> None:
        name, regular = entry.name.lower(), not broken and entry.is_file()
        is_image = not hidden and (name.endswith(_IMAGE_SUFFIXES) or (regular and _looks_like_an_image(entry)))
        if is_image != name.endswith(_STOCK_SUFFIXES):
            self.differences.append((path, f"would {'skip' if is_image else 'count'} the file"))
        if is_image:
            stat = entry.stat(follow_symlinks=regular)
            self.images.append((folder, entry.name, stat.st_size if regular else -1, stat.st_mtime_ns))
        elif broken and not hidden:
            self.broken_links.append(path)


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
    if entry.name.lower().endswith(_TEXT_SUFFIXES) or not os.access(entry.path, os.R_OK):
        return False
    with Path(entry.path).open("rb") as file:
        head = file.read(12)
    return head.startswith(_SIGNATURES) or head[8:] == b"WEBP"


def _printable(name: str) -> str:
    """Tables cannot hold a name that is not valid UTF-8."""
    return name if name.isascii() else os.fsencode(name).decode("utf-8", "backslashreplace")


def find_splits(folders: set[str], warnings: list[str]) -> list[str]:
    tops = {folder.partition("/")[0] for folder in folders if folder}
    splits = sorted((top for top in tops if top.lower() in SPLITS), key=lambda top: (SPLITS.index(top.lower()), top))
    others = sorted(tops.difference(splits))
    inner = {parts[1] for parts in (folder.split("/") for folder in folders) if parts[0] in splits and parts[1:]}
    # One folder inside does not make a split of the class `train`, beside bus/images and car/images.
    if splits and others and (not inner or (len(inner) == len(splits) == 1 and len(others) > 1)):
        warnings.append(f'"{splits[0]}" is read as a class, not a split, as it lies beside the class "{others[0]}".')
        return [""]
    return splits or [""]


def list_entries(source: Source) -> Listing:
    walk, warnings = _Walk(source), list[str]()
    walk.visit("", (), False)
    folders = {folder for folder, *_ in walk.images}
    splits = find_splits(folders, warnings)
    if links := walk.broken_links:
        warnings.append(f"Left out: {counted(len(links), 'broken link')}, such as {min(links)}.")

    # Each folder's place: its split's number and its class, which is "" for pictures outside any class folder.
    places = {}
    for folder in folders:
        top, _, rest = folder.partition("/")
        if splits == [""]:
            places[folder] = (0, top)
        elif top in splits:
            places[folder] = (splits.index(top), rest.partition("/")[0])
    labelled = {split for split, label in places.values() if label}
    places = {folder: place for folder, place in places.items() if place[1] or place[0] not in labelled}
    stock_places = set(places.values())
    places = _without_holders(places, splits, warnings)
    kept = sorted((*places[image[0]], *image) for image in walk.images if image[0] in places)
    _report_strays(source, [f"{a}/{b}".lstrip("/") for a, b, *_ in walk.images if a not in places], len(kept), warnings)

    classes = sorted({label for _, label in places.values() if label})
    if classes:
        _compare_with_imagefolder(walk, splits, stock_places, classes, warnings)
        _report_doubtful_classes(places, splits, classes, warnings)
    ids = {label: number for number, label in enumerate(classes)} | {"": UNLABELLED if classes else 0}
    classes = [_printable(label) for label in classes or [Path(source.path).name]]
    rows = []
    for split, label, folder, name, size, mtime_ns in kept:
        path = f"{folder}/{name}" if folder else name
        shown, class_id = _printable(path), ids[label]
        locator = "" if shown == path else os.fsencode(path).hex()
        rows.append(
            (shown, classes[class_id] if class_id >= 0 else "", class_id, splits[split], locator, size, mtime_ns)
        )
    return Listing(pd.DataFrame(rows, columns=list(Entry._fields)), classes, [_printable(text) for text in warnings])


def _without_holders(places: _Places, splits: list[str], warnings: list[str]) -> _Places:
    """A split's only folder is no class if the first split lacks it, as with Tiny ImageNet's val/images."""
    labels = [{label for split, label in places.values() if split == number} for number in range(len(splits))]
    holders = [(number, min(own)) for number, own in enumerate(labels) if len(own - {""}) == 1]
    holders = [(number, label) for number, label in holders if len(labels[0]) > 1 and label not in labels[0]]
    for number, label in holders:
        warnings.append(
            f'The images in {splits[number]}/{label} are unlabelled (-1), as {splits[0]} has no class "{label}". To '
            "label them, move them into class folders."
        )
    return {folder: (place[0], "") if place in holders else place for folder, place in places.items()}


def _report_doubtful_classes(places: _Places, splits: list[str], classes: list[str], warnings: list[str]) -> None:
    inner: dict[str, set[str]] = {}
    for folder, (split, label) in places.items():
        if split == 0 and label:
            inner.setdefault(label, set()).update(folder.split("/")[2 if splits[0] else 1 :][:1])
    if absent := [label for label in classes if label not in inner]:
        warnings.append(
            f'{splits[0]} has no image of {counted(len(absent), "class", "classes")}, such as "{absent[0]}". All '
            "splits share one class map, so its class numbers may differ from ImageFolder's."
        )
    if inner and len(shared := sorted(set.intersection(*inner.values()))) > 1:
        top = f"{splits[0]}/{min(inner)}".lstrip("/")
        warnings.append(
            f'{top} is read as one class. If "{shared[0]}" and "{shared[1]}" inside it are the classes, give that '
            f"folder as `images`. Only folders named {', '.join(SPLITS)} are splits."
        )


def _report_strays(source: Source, strays: list[str], kept: int, warnings: list[str]) -> None:
    if not strays:
        return
    found = f"{counted(len(strays), 'image')} outside the class folders, such as {min(strays)}"
    if len(strays) > kept:
        raise UserError(f"{source.path}: {found}, and only {kept:,} inside them; move one of the two groups away.")
    warnings.append(f"Left out: {found}.")


def _compare_with_imagefolder(
    walk: _Walk, splits: list[str], places: set[tuple[int, str]], classes: list[str], warnings: list[str]
) -> None:
    differences = [(path, text) for path, text in walk.differences if "/" in path]
    if splits != [""]:
        differences = [(path, text) for path, text in differences if path.partition("/")[0] in splits]
    for folder in walk.folders:
        split, _, label = folder.rpartition("/")
        if split in splits and (splits.index(split), label) not in places:
            differences.append((folder, "would make a class of"))
    for number, split in enumerate(splits):
        missing = [label for label in classes if (number, label) not in places]
        if missing and len(missing) < len(classes):
            differences.append((f"{split}/{missing[0]}", "would number the classes without the missing"))
    if differences:
        path, text = min(differences)
        warnings.append(f"The manifest's indices do not apply to torchvision's stock ImageFolder, which {text} {path}.")


def file_of(source: Source, entry: Entry) -> Path:
    return Path(source.path, os.fsdecode(bytes.fromhex(entry.locator)) if entry.locator else entry.path)


def read_listed_file(path: Path, entry: Entry) -> bytes:
    """The file's bytes, provided that it is still the one that was listed."""
    if entry.size < 0:
        raise BrokenImageError("missing, a broken link, or not a regular file")
    if entry.size > MAX_FILE_BYTES:
        raise BrokenImageError(f"{format_bytes(entry.size)} is past the limit of 1 GiB for one file")
    again = "run again, without rescan: false, to list the source afresh"
    try:
        with path.open("rb") as file:
            content, stat = file.read(), os.fstat(file.fileno())
    except FileNotFoundError:
        raise UserError(f"{path}: this file vanished after the source was listed; {again}.") from None
    except OSError as error:
        raise UserError(f"{path}: cannot be read ({error.strerror}); mend that or remove it, and run again.") from None
    if (stat.st_size, stat.st_mtime_ns) != (entry.size, entry.mtime_ns):
        raise UserError(f"{path}: this file changed after the source was listed; {again}.")
    return content


@contextmanager
def open_reader(source: Source) -> Iterator[Read]:
    yield lambda entry: read_listed_file(file_of(source, entry), entry)
