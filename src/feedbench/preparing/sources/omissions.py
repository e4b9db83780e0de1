"""What a tree of files holds beside its samples: files that are left out, masks, and labels that were not read."""

import fnmatch
import posixpath
import re
from collections import Counter
from collections.abc import Callable, Iterable

from feedbench.preparing.sources import suffixes
from feedbench.preparing.sources.protocol import Source
from feedbench.preparing.sources.splits import holds_out, role_of
from feedbench.units import counted

_MASK = r"masks?|labels?|annotations?|segmentations?\w*|seg|gt|ground_?truth|trimaps?"
_MASK_FOLDER, _MASK_ENDING = re.compile(_MASK, re.IGNORECASE), re.compile(rf"[-_.](?:{_MASK})$", re.IGNORECASE)
_IMAGE_FOLDER = re.compile(r"(jpeg)?(images?|imgs?)", re.IGNORECASE)


def exclusion(source: Source) -> Callable[[str], object] | None:
    """Tells whether `source.exclude` leaves a path out."""
    patterns = source.exclude
    return re.compile("|".join(map(fnmatch.translate, patterns))).match if patterns else None


def by_suffix(paths: Iterable[str]) -> Counter[str]:
    return Counter(suffixes.suffix_of(path) or "no suffix" for path in paths)


def _kinds(counts: Counter[str]) -> str:
    return ", ".join(sorted(suffix for suffix, _ in counts.most_common(4)))


def other_files(files: list[str] | Counter[str]) -> list[str]:
    """For `Listing.left_out`, from their paths or from `by_suffix`."""
    counts = files if isinstance(files, Counter) else by_suffix(files)
    return [f"{counted(counts.total(), 'other file')} ({_kinds(counts)})"] if counts else []


def lost_samples(images: list[str], others: list[str]) -> list[str]:
    """Warns of files that may be samples: those in a format that is not decoded, and unknown ones among the images."""
    lost = [path for path in others if suffixes.suffix_of(path) not in ("", *suffixes.DOCUMENTS)]
    if lost:
        stems, folders = set(map(suffixes.without_image_suffix, images)), set(map(posixpath.dirname, images))
        lost = [path for path in lost if posixpath.splitext(path)[0] not in stems]
        lost = lost if 10 * len(lost) > len(images) else [path for path in lost if posixpath.dirname(path) in folders]
    if not lost:
        return []
    share = f"{len(lost):,} of the {len(lost) + len(images):,} files ({_kinds(by_suffix(lost))})"
    return [
        f"Left out: {share}, such as {min(lost)}, which are in no format that is decoded. If they are samples, "
        "convert them to PNG or TIFF."
    ]


def masks(images: list[str]) -> list[str]:
    """Warns of `masks/1.png` beside `images/1.jpg`, and of `1_mask.png` beside `1.jpg`."""
    folders = {path.rpartition("/")[0] for path in images}
    beside = {
        tuple(parts[:level]): name
        for parts in (folder.split("/") for folder in sorted(folders))
        for level, name in enumerate(parts)
        if _IMAGE_FOLDER.fullmatch(name)
    }
    for parts in (folder.split("/") for folder in sorted(folders) if beside):
        for level, name in enumerate(parts):
            if _MASK_FOLDER.fullmatch(name) and (twin := beside.get(tuple(parts[:level]))):
                place = f"{'/'.join(parts[:level])} holds" if level else "The top folder holds"
                return [_mask_warning(f"{place} {twin}/ and {name}/", f"{'*/' if level else ''}{name}/*")]
    stems = set(map(suffixes.without_image_suffix, images))
    twins = [found for stem in stems if (found := _MASK_ENDING.search(stem)) and stem[: found.start()] in stems]
    if not twins:
        return []
    first = min(twins, key=lambda found: found.string)
    return [_mask_warning(f"{first.string} lies beside {first.string[: first.start()]}", f"*{first[0]}.*")]


def _mask_warning(sign: str, pattern: str) -> str:
    return f'{sign}, so masks seem to be counted as samples. To leave them out, set source.exclude to "{pattern}".'


def unread_splits(others: list[str]) -> list[str]:
    """For images without splits: warns of lists such as train.txt and test.txt."""
    lists = {path: posixpath.basename(path) for path in others if path.lower().endswith((*suffixes.TABLES, ".mat"))}
    pair = holds_out(lists.values())
    found = [path for path, name in lists.items() if "split" in name.lower() or (pair and role_of(name))]
    return [
        f"All images are trained on, although {path} seems to hold some out. Give the list for training as `images`, "
        "or a table with the columns path and split as source.labels."
        for path in sorted(found)[:1]
    ]


def unread_labels(images: list[str], others: list[str]) -> str:
    """For images without classes: a sentence about the files that may hold their labels, or ""."""
    stems = {posixpath.basename(suffixes.without_image_suffix(path)) for path in images} if others else set()
    own = {path for path in others if posixpath.splitext(posixpath.basename(path))[0] in stems}
    tables = [
        path
        for path in others
        if path.lower().endswith((*suffixes.TABLES, ".mat"))
        and path not in own
        and not re.search("readme|licen[cs]e|submission", path, re.IGNORECASE)
    ]
    if tables:
        return f"If {' or '.join(sorted(tables)[:3])} holds the labels, give it as source.labels."
    if own:
        return (
            f"Files such as {min(own)} are named after the images, and are not read as labels. Name their suffix, or "
            "a key of JSON, as source.columns.label or under source.keep."
        )
    return ""
