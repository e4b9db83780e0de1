"""Tells the masks in a tree from its photographs, by their names alone."""

import glob
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from feedbench.loading.folders.splits import role_of

_MASK = (
    r"masks?|label(s|ids?|maps?)?|annot(ation)?s?|ann|seg(s|maps?|mentations?)?|gts?|truths?|groundtruths?|trimaps?"
    r"|semantics?|instances?|panoptic|manual|depths?|disparity|mattes?"
)
_PHOTO = r"images?|imgs?|photos?|rgb|inputs?"
_WORDS = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])")
_MASK_WORD, _PHOTO_WORD = re.compile(rf"(train|val|test)?({_MASK})", re.I), re.compile(_PHOTO, re.I)
_PHOTO_FOLDER = re.compile(rf"(jpe?g|png)?({_PHOTO})", re.I)
_MASK_ENDING = re.compile(rf"[-_.](?:{_MASK})(?=[-_.\d][^/]*$)", re.I)
Names = Mapping[str, Sequence[str]]
"""The names of the pictures that lie directly in each folder."""


@dataclass(frozen=True)
class Masks:
    paths: set[str]
    patterns: list[str]
    """For `source.exclude`."""
    sign: str
    """What shows the first of them to be masks."""


def _says(word: re.Pattern[str], name: str) -> bool:
    return any(map(word.fullmatch, _WORDS.findall(name)))


def _stem(name: str) -> str:
    return name.rpartition(".")[0] or name


def subject_of(name: str) -> str:
    """What a photograph's name shares with its mask's: `ulm_17` of ulm_17_leftImg8bit.png and ulm_17_gtFine_ids.png."""
    parts: list[str] = []
    for part in re.split(r"[-_.]", _stem(name)):
        if parts and _says(_MASK_WORD, part):
            break
        parts += [] if _MASK_WORD.fullmatch(part) or _PHOTO_WORD.fullmatch(part) else [part]
    while parts[1:] and not parts[-1][:1].isdigit():
        parts.pop()
    return "_".join(parts)


def _children(names: Names) -> dict[str, dict[str, list[str]]]:
    """For each folder, written with its slash: its subfolders, each with the folders of pictures in or below it."""
    children: dict[str, dict[str, list[str]]] = {}
    for folder in sorted(names):
        parent = ""
        for part in [*folder.split("/"), ""] if folder else [""]:
            children.setdefault(parent, {}).setdefault(part, []).append(folder)
            parent += f"{part}/"
    return children


def _holds_masks(name: str, others: list[str], below: dict[str, list[str]], names: Names) -> bool:
    """`others` are the folders beside it whose names say nothing of masks, and "" for the pictures beside it."""
    marked, plain = _says(_MASK_WORD, name), [other for other in others if _PHOTO_FOLDER.fullmatch(other)]
    if marked and plain:
        return True
    own = [each for folder in below[name] for each in names[folder]]
    if not marked:
        stems = {_stem(each) for other in plain for folder in below[other] for each in names[folder]}
        return all(_stem(each) in stems for each in own)
    partners = [other for other in others if _says(_PHOTO_WORD, other) or (other and name.startswith(other))]
    if not partners and sum(not role_of(other) for other in others) > 1:
        return False  # It is one class among several, whose files may all be numbered alike.
    photos = {subject_of(each): each for other in partners or others for f in below[other] for each in names[f]}
    twins = [(each, photos[subject]) for each in own if (subject := subject_of(each)) in photos]
    # Faces with and without a mask are two classes.
    certain = partners or name.lower() != "mask" or all(_MASK_ENDING.search(mask) for mask, _ in twins)
    return bool(certain) and 2 * len(twins) > len(own)


def _in_folders(names: Names) -> Iterator[tuple[list[str], str, str]]:
    for parent, below in _children(names).items():
        marked = [name for name in below if _says(_MASK_WORD, name)] if len(below) > 1 else []
        others = [name for name in below if name not in marked]
        if any(map(_PHOTO_FOLDER.fullmatch, others)):
            marked += [name for name in others if name and not role_of(name) and not _says(_PHOTO_WORD, name)]
        for name in marked:
            if _holds_masks(name, others, below, names):
                paths = [f"{folder}/{each}" for folder in below[name] for each in names[folder]]
                yield paths, f"{'*/' * bool(parent)}{glob.escape(name)}/*", f"{parent}{name} holds masks"


def _in_names(names: Names) -> Iterator[tuple[list[str], str, str]]:
    for folder, own in names.items():
        # One search of all names is far quicker than one for each.
        if re.search(rf"[-_.](?:{_MASK})[-_.\d]", "/".join(own).lower()):
            stems = {each for name in own if not _MASK_ENDING.search(name) for each in (_stem(name), subject_of(name))}
            for name in own:
                if (found := _MASK_ENDING.search(name)) and name[: found.start()] in stems:
                    path = f"{folder}/{name}" if folder else name
                    yield [path], f"*{found[0]}[-_.0-9]*", f"{path} is named as the mask of a picture beside it"


def find_masks(names: Names) -> Masks | None:
    paths, patterns, signs = set[str](), dict[str, None](), []
    for own, pattern, sign in (*_in_folders(names), *_in_names(names)):
        if not paths.issuperset(own):
            paths.update(own)
            patterns[pattern] = None
            signs.append(sign)
    return Masks(paths, list(patterns), signs[0]) if paths else None
