"""Words for the files of a tree that are left out."""

import posixpath
from collections import Counter
from collections.abc import Iterable

from feedbench.loading.folders import suffixes
from feedbench.units import counted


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
    lost = [path for path in lost if not suffixes.may_hold_labels(path)]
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
