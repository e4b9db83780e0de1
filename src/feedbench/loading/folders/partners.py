"""Finds the files that `source.masks` or `source.boxes` name, and pairs them with the pictures by their names."""

import os
import posixpath
import re
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from feedbench.errors import UserError
from feedbench.loading.folders.masks import subject_of
from feedbench.loading.folders.splits import role_of
from feedbench.loading.folders.suffixes import without_image_suffix

_WORD_START = re.compile(r"[-_.](?=[A-Za-z])")


def resolved(source: str, given: str) -> str | None:
    """The folder, file or pattern as an absolute path. It may start in the source's folder, above that, or here."""
    folder = Path(source) if Path(source).is_dir() else Path(source).parent
    for start in (folder, folder.parent, Path.cwd()):
        path = os.path.normpath(start / Path(given).expanduser())
        if Path(_top(path)).exists() and (start.is_absolute() or Path(given).is_absolute()):
            return path
    return None


def _top(path: str) -> str:
    return posixpath.dirname(path.partition("*")[0]) if "*" in path else path


def matcher(path: str) -> Callable[[str], object]:
    """Tells the absolute paths that `resolved` stands for. As in `source.exclude`, a star also passes over slashes."""
    return re.compile(".*".join(map(re.escape, path.split("*"))) + ("$" if "*" in path else "(/|$)"), re.DOTALL).match


def files_named(path: str, suffixes: tuple[str, ...]) -> list[str]:
    def walk(folder: str, above: frozenset[str]) -> Iterator[str]:
        if (real := os.path.realpath(folder)) not in above:
            with os.scandir(folder) as listed:
                entries = [entry for entry in listed if not entry.name.startswith((".", "__MACOSX"))]
            for entry in entries:
                yield from walk(entry.path, above | {real}) if entry.is_dir() else [entry.path]

    found = walk(_top(path), frozenset()) if Path(_top(path)).is_dir() else [path]
    return sorted(file for file in filter(matcher(path), found) if file.lower().endswith(suffixes))


def _stem(file: str) -> str:
    """Of 1.jpg, 1.xml and 1.jpg.xml alike."""
    name = posixpath.basename(file)
    return without_image_suffix(name.rpartition(".")[0] or name)


def _places(pictures: Sequence[str], partners: Sequence[str]) -> dict[str, frozenset[str]]:
    """For each folder, those parts of its path that both trees have, such as a split or a class."""
    sides = [set(map(posixpath.dirname, files)) for files in (pictures, partners)]
    shared = len(os.path.commonprefix([folder.split("/") for side in sides for folder in side]))  # noqa: RUF071
    parts = {each: {role_of(part) or part for part in each.split("/")[shared:]} for side in sides for each in side}
    ours, theirs = (set[str]().union(*(parts[folder] for folder in side)) for side in sides)
    roles = {"train", "val", "test"}
    telling = (ours & theirs) | (roles if ours & roles and theirs & roles else set())
    return {folder: frozenset(own & telling) for folder, own in parts.items()}


def _without_ending(stem: str, stems: set[str]) -> str:
    shorter = (stem[: found.start()] for found in reversed(list(_WORD_START.finditer(stem))))
    return stem if stem in stems else next((each for each in shorter if each in stems), stem)


def paired(pictures: Sequence[str], partners: Sequence[str], key: str, endings: bool = False) -> list[int]:
    """Each picture's place among the partners, or -1. With `endings`, 1_sat.jpg also goes with 1_mask.png."""
    places, distinct = _places(pictures, partners), set(pictures)
    stems = set(map(_stem, distinct))
    ways: list[tuple[Callable[[str], str], Callable[[str], str]]] = [(_stem, _stem)]
    if endings:
        ways.append((_stem, lambda file: _without_ending(_stem(file), stems)))
        ways.append((lambda file: subject_of(posixpath.basename(file)),) * 2)
    best: dict[tuple[object, ...], tuple[list[str], list[int]]] = {}
    for of_picture, of_partner in ways:
        groups: dict[tuple[object, ...], tuple[list[str], list[int]]] = {}
        for file in sorted(distinct):
            groups.setdefault((of_picture(file), places[posixpath.dirname(file)]), ([], []))[0].append(file)
        for number, file in enumerate(partners):
            if group := groups.get((of_partner(file), places[posixpath.dirname(file)])):
                group[1].append(number)
        best = max(best, {name: group for name, group in groups.items() if group[1]}, key=len)
        if len(best) == len(distinct):
            break
    for own, numbers in best.values():
        if len(numbers) > 1:
            first, second = (partners[number] for number in numbers[:2])
            raise UserError(f"{own[0]} could go with {first} or with {second}; narrow source.{key} with a pattern.")
        if len(own) > 1:
            raise UserError(
                f"{partners[numbers[0]]} could go with {own[0]} or with {own[1]}; rename one, or leave it out with "
                "source.exclude."
            )
    found = {own[0]: numbers[0] for own, numbers in best.values()}
    return [found.get(file, -1) for file in pictures]
