"""Finds the image that a record's path, file name or stem means."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

import numpy as np

from feedbench.errors import UserError
from feedbench.loading.folders.splits import SPLITS
from feedbench.tables.user_columns import quoted

_SAME_SPLIT = {"valid": "val", "validation": "val"}


@dataclass(frozen=True)
class Images:
    root: str
    """The folder at which the paths start."""
    paths: list[str]
    labels: list[str]
    splits: list[str]


def _tidy(path: str) -> str:
    path = unicodedata.normalize("NFC", path).replace("\\", "/")
    if "//" in path or "./" in path or path.startswith("/"):
        return "/".join(part for part in path.split("/") if part not in ("", ".", ".."))
    return path


def _ending(path: str, parts: int) -> str:
    return "/".join(path.rsplit("/", parts)[-parts:])


def _without_suffix(path: str) -> str:
    stem, dot, suffix = path.rpartition(".")
    return stem if dot and "/" not in suffix else path


@lru_cache(4096)
def _split_in(folders: str, between: str = "/") -> str:
    """The innermost of these folders that is named like a split."""
    found = next((part for part in reversed(re.split(between, folders.lower())) if part in SPLITS), "")
    return _SAME_SPLIT.get(found, found)


class _Matcher:
    """Tries the surer kinds of match first. Each pass is a look-up by ending, so the cost is linear."""

    def __init__(self, origin: Path, names: list[str], images: Images) -> None:
        self.origin, self.names, self.images = origin, names, images
        self.found = [-1] * len(names)

    def run(self, keys: list[str], by_label: bool) -> None:
        root, paths = _tidy(self.images.root), [_tidy(path) for path in self.images.paths]
        exact = {path: image for image, path in enumerate(paths)}
        self.found = [exact.get(key, -1) for key in keys]
        for spelling in (str, str.casefold):
            waiting = {number: spelling(keys[number]) for number, image in enumerate(self.found) if image < 0}
            if not waiting:
                return
            wanted = {key.rpartition("/")[2] for key in waiting.values()}
            # Letter case is ignored only for images that no record names exactly.
            taken = set(self.found) if spelling is str.casefold else set()
            forms = [
                (image, form)
                for image, path in enumerate(map(spelling, paths))
                if image not in taken
                for form in (path, _without_suffix(path))
                if form.rpartition("/")[2] in wanted
            ]
            self._as_endings(waiting, forms, spelling(root))
            self._under_other_roots(waiting, list(self._inner_forms(forms, keys)))
            if by_label:
                labels, wanted = self.images.labels, {key.rpartition("/")[2] for key in waiting.values()}
                named = [
                    (image, f"{spelling(labels[image])}/{name}")
                    for image, form in forms
                    if (name := form.rpartition("/")[2]) in wanted
                ]
                self._under_other_roots(waiting, named)

    def _as_endings(self, waiting: dict[int, str], forms: list[tuple[int, str]], root: str) -> None:
        """The record's name is the end of the image's whole path: a.jpg, cat/a or /data/cat/a.jpg."""
        depths = {key.count("/") + 1 for key in waiting.values()}
        keys = set(waiting.values())
        endings = ((image, _ending(f"{root}/{form}", depth)) for depth in depths for image, form in forms)
        table = _by_ending(pair for pair in endings if pair[1] in keys)
        for number, key in list(waiting.items()):
            if key in table:
                self._accept(waiting, number, table[key])

    def _inner_forms(self, forms: list[tuple[int, str]], keys: list[str]) -> Iterator[tuple[int, str]]:
        # If records name the flat folder itself, those that name another folder mean other images.
        named_folder = any("/" in key and image >= 0 for key, image in zip(keys, self.found, strict=True))
        for image, form in forms:
            top, _, rest = form.partition("/")
            inner = rest if rest and top.lower() == self.images.splits[image].lower() else form
            if "/" in inner or inner != form or not named_folder:
                yield image, inner

    def _under_other_roots(self, waiting: dict[int, str], forms: list[tuple[int, str]]) -> None:
        """The image's path is the end of the record's name, and the folders before it name no other split."""
        table, claims = _by_ending(iter(forms)), dict[int, tuple[str, int]]()
        root_split = _split_in(self.images.root.rpartition("/")[2])
        for depth in sorted({form.count("/") + 1 for form in table}, reverse=True):
            for number, key in list(waiting.items()):
                ending = _ending(key, depth)
                if ending not in table:
                    continue
                before = key.removesuffix(ending)
                split = _split_in(before)
                fitting = [
                    image
                    for image in table[ending]
                    if not split or (_split_in(self.images.splits[image]) or root_split) in ("", split)
                ]
                if not fitting:
                    continue
                self._accept(waiting, number, fitting)
                # What tells two such records apart: their split, or for a flat folder the folder that they name.
                # train_xml and val_xml differ too, though such a word is too weak to rule out a match.
                mark = _ending(before, 2) if depth == 1 else split or _split_in(before, "[^a-z]")
                other_mark, other = claims.setdefault(fitting[0], (mark, number)) if mark else (mark, number)
                if other_mark != mark:
                    raise UserError(
                        f"{self.origin}: {quoted(self.names[other])} and {quoted(self.names[number])} could both be "
                        f"the image {self.images.paths[fitting[0]]}; give only the annotations of these images."
                    )

    def _accept(self, waiting: dict[int, str], number: int, images: list[int]) -> None:
        if len(images) > 1:
            first, second = (self.images.paths[image] for image in images[:2])
            raise UserError(
                f"{self.origin}: {quoted(self.names[number])} could be {first} or {second}; name each image by its "
                "path relative to `images`."
            )
        self.found[number] = images[0]
        del waiting[number]


def _by_ending(forms: Iterator[tuple[int, str]]) -> dict[str, list[int]]:
    table = defaultdict[str, list[int]](list)
    for image, form in forms:
        if image not in table[form][-1:]:
            table[form].append(image)
    return table


def match_names(origin: Path, names: list[str], images: Images, of_xml_files: bool = False) -> np.ndarray:
    """For each name, its position among the images, or -1. A name that fits two images is refused."""
    key_of: Callable[[str], str] = (lambda name: _tidy(_without_suffix(name))) if of_xml_files else _tidy
    matcher = _Matcher(origin, names, images)
    matcher.run([key_of(name) for name in names], by_label=of_xml_files)
    return np.array(matcher.found, np.int64)
