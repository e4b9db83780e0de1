"""Lists a folder on a disk, and says where torchvision's stock ImageFolder would list something else."""

import errno
import json
import os
import posixpath
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from feedbench.errors import UserError
from feedbench.loading.folders import suffixes
from feedbench.loading.folders.layout import Layout
from feedbench.loading.folders.numbering import LABEL_NAMES
from feedbench.loading.folders.rules import Rules, refuse_too_many
from feedbench.loading.folders.tree import File, FolderListing, Places, Tree, arrange
from feedbench.units import counted

METADATA = ("metadata.jsonl", "metadata.csv", "metadata.parquet", "_classes.csv")
"""Tables of labels that lie beside the pictures: Hugging Face's names, and Roboflow's."""


def is_clutter(name: str) -> bool:
    return name.startswith(".") or name == "__MACOSX"


def is_results(folder: Path) -> bool:
    """A results folder inside the source holds our own copies of the pictures."""
    return (folder / "cache" / "run.lock").exists()


def time_stamp(found: os.stat_result) -> int:
    """Copying can keep a file's time of modification, but not that of its last change of status."""
    return found.st_mtime_ns + found.st_ctime_ns


@dataclass
class _Walk:
    root: Path
    stat: bool
    tree: Tree
    folders: list[str] = field(default_factory=list)
    """The first two levels, clutter included."""
    differences: list[tuple[str, str]] = field(default_factory=list)
    """Where stock ImageFolder would list something else."""
    broken_links: list[str] = field(default_factory=list)
    """Those not named like an image, which may stand for a whole class."""

    def visit(self, folder: str, above: tuple[tuple[int, int], ...], clutter: bool) -> None:
        absolute = self.root / folder
        found = absolute.stat()
        if (identity := (found.st_dev, found.st_ino)) in above:
            if clutter:
                return
            raise UserError(f"{absolute}: this link leads back to a folder above it; remove the link.")
        with os.scandir(absolute) as listed:
            entries = list(listed)
        # Nearly all entries are plain pictures, which are taken together.
        plain = [
            each
            for each in entries
            if (name := each.name.lower()).endswith(suffixes.STOCK) and name[0] != "." and not clutter
            if each.is_file(follow_symlinks=False)
        ]
        if self.stat:
            self.tree.images.extend([self._file(each, folder, True) for each in plain])
        else:
            self.tree.images.extend([tuple.__new__(File, (folder, each.name, 0, 0, "")) for each in plain])
        for entry in set(entries).difference(plain):
            name = entry.name
            hidden = clutter or is_clutter(name)
            path, broken = f"{folder}/{name}" if folder else name, _is_broken_link(entry)
            if broken or not entry.is_dir():
                self._add_unusual(entry, folder, path, hidden, broken)
                continue
            if len(above) < 2 and not clutter:
                self.folders.append(path)
            if (folder or not hidden) and not is_results(Path(entry)):
                self.visit(path, (*above, identity), hidden)
        refuse_too_many(str(self.root), len(self.tree.images))

    def _file(self, entry: os.DirEntry[str], folder: str, regular: bool) -> File:
        found = entry.stat(follow_symlinks=regular)
        return File(folder, entry.name, found.st_size if regular else -1, time_stamp(found))

    def _add_unusual(self, entry: os.DirEntry[str], folder: str, path: str, hidden: bool, broken: bool) -> None:
        name, regular = entry.name.lower(), not broken and entry.is_file()
        is_image = not hidden and (name.endswith(suffixes.IMAGES) or (regular and _looks_like_an_image(entry)))
        if is_image != name.endswith(suffixes.STOCK):
            self.differences.append((path, f"would {'skip' if is_image else 'count'} the file"))
        if is_image or (regular and not hidden and name.endswith(suffixes.UNSUPPORTED)):
            self.tree.add(self._file(entry, folder, regular), is_image)
        elif not hidden and (broken or regular):
            (self.broken_links if broken else self.tree.others).append(path)

    def compare_with_imagefolder(self, layout: Layout, places: Places, classes: list[str]) -> list[str]:
        splits, stock = list(layout.splits), set(places.values())
        if not layout.stock:
            folder = min(folder for folder, (_, label) in places.items() if label)
            unwrapped = (
                f'The class of {folder} is read as "{places[folder][1]}", where torchvision\'s stock ImageFolder would '
                f"take a folder above it. To confirm that, set source.class_depth to {layout.depth}."
            )
            return [unwrapped] if splits == [""] else []
        differences = [(path, text) for path, text in self.differences if "/" in path]
        if splits != [""]:
            differences = [(path, text) for path, text in differences if path.partition("/")[0] in splits]
        for folder in self.folders:
            split, _, label = folder.rpartition("/")
            if len(classes) > 1 and split in splits and (splits.index(split), label) not in stock:
                differences.append((folder, "would make a class of"))
        for number, split in enumerate(splits):
            missing = [label for label in classes if (number, label) not in stock]
            if missing and len(missing) < len(classes):
                differences.append((f"{split}/{missing[0]}", "would number the classes without the missing"))
        if not differences:
            return []
        path, text = min(differences)
        return [f"The manifest's indices do not apply to torchvision's stock ImageFolder, which {text} {path}."]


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
    with Path(entry).open("rb") as file:
        return suffixes.starts_like_an_image(file.read(12))


def list_folder(root: Path, rules: Rules | None = None, stat: bool = True) -> FolderListing:
    """Without `stat`, most files get the size and the time 0, which spares a system call for each."""
    rules, walk = rules or Rules(), _Walk(root, stat, Tree())
    walk.visit("", (), False)
    stock = rules.class_depth is None and not rules.numbering
    listing = arrange(str(root), rules, walk.tree, walk.compare_with_imagefolder if stock else None)
    if links := walk.broken_links:
        listing.left_out.append(f"{counted(len(links), 'broken link')}, such as {min(links)}")
        listing.warnings.insert(0, f"Left out: {listing.left_out[-1]}.")
    return listing


def label_file_in(root: Path, listing: FolderListing) -> str | None:
    """A file beside the pictures from which the audit would take labels or splits in place of the folders'."""
    if tables := [path for path in listing.others if posixpath.basename(path).lower() in METADATA]:
        return tables[0]
    beside = {path for path in listing.others if path.endswith((".cls", ".json"))}
    stems = [suffixes.without_image_suffix(file.path) for file in listing.files] if beside else []
    if record := next((f"{stem}.json" for stem in stems if f"{stem}.json" in beside), None):
        with suppress(ValueError, AttributeError):
            if json.loads((root / record).read_bytes()).keys() & {*LABEL_NAMES, "split"}:
                return record
    return next((f"{stem}.cls" for stem in stems if f"{stem}.cls" in beside), None)
