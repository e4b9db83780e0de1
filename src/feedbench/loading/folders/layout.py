"""Which level of a tree of folders holds the splits, and which the classes."""

import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import pairwise, takewhile

from feedbench.loading.folders.rules import Rules, setting
from feedbench.loading.folders.splits import holds_out, role_of, split_folders

_Parts = dict[str, list[str]]
# A folder still only wraps others if a few pictures, such as a cover, lie in it.
_MOST_STRAYS = 0.05
_SHARD = re.compile(r"(.*[-_ ])?(shard|part|chunk|batch|images?|imgs?)[-_ ]?\d+", re.IGNORECASE)


@dataclass
class Layout:
    splits: dict[str, str]
    """The splits' folders in order, each with its split's name. Without splits, both are ""."""
    places: dict[str, tuple[int, str]] = field(default_factory=dict)
    """For each folder inside a split: that split's number, and its class or ""."""
    below: _Parts = field(default_factory=dict)
    """For each of those, the folders below its class."""
    depth: int = 1
    """The level of the classes, as `source.class_depth` counts it."""
    stock: bool = True
    """ImageFolder takes the same level for the classes."""
    shards: list[str] = field(default_factory=list)
    """Folders that only cut a large one into pieces, and are passed over."""
    shard_depth: int = 0
    warnings: list[str] = field(default_factory=list)


def _splits_at_top(rules: Rules, parts: _Parts, warnings: list[str]) -> dict[str, str]:
    tops = {own[0] for own in parts.values() if own}
    splits = split_folders(rules, tops)
    others = sorted(tops.difference(splits))
    inner = {own[1] for own in parts.values() if own[1:] and own[0] in splits}
    # One folder inside does not make a split of the class `train`, beside bus/images and car/images.
    doubtful = (not inner and not holds_out(splits)) or (len(inner) == len(splits) == 1 and len(others) > 1)
    if splits and others and not rules.given_splits and (doubtful or (not inner and len(others) > len(splits))):
        first = next(iter(splits))
        warnings.append(
            f'"{first}" is read as a class, not a split, as it lies beside the class "{others[0]}". If '
            f"it is a split, name it under source.splits: {setting(splits={role_of(first): first})}."
        )
        return {}
    return splits


def _find_splits(
    rules: Rules, parts: _Parts, counts: Mapping[str, int], warnings: list[str]
) -> tuple[int, dict[str, str]]:
    """Their level, and the splits. Below the top they must hold most of the images."""
    given = rules.given_splits
    for level in range(max(map(len, parts.values()))):
        deep = {folder: own for folder, own in parts.items() if len(own) > level}
        if len({tuple(own[:level]) for own in deep.values()}) == 1:
            splits = _splits_at_top(rules, {folder: own[level:] for folder, own in deep.items()}, warnings)
        else:
            splits = split_folders(rules, {own[level] for own in deep.values()})
            splits = splits if holds_out(splits) or any(name.lower() in given for name in splits) else {}
        inside = sum(counts[folder] for folder, own in deep.items() if own[level] in splits)
        if splits and (level == 0 or 2 * inside > sum(counts.values())):
            return level, splits
    return 0, {}


def _shared(parts: _Parts) -> int:
    """How many levels all these folders have in common."""
    return len(list(takewhile(lambda names: len(set(names)) == 1, zip(*parts.values(), strict=False))))


def _first_level_of_several(parts: _Parts, counts: Mapping[str, int], least: int) -> int:
    total = sum(counts[folder] for folder in parts)
    for level in range(least, max(map(len, parts.values()))):
        if level > least and sum(counts[each] for each in parts if len(parts[each]) <= level) > _MOST_STRAYS * total:
            break
        if len({own[level] for own in parts.values() if len(own) > level}) > 1:
            return level
    return least


def _level_like(parts: _Parts, classes: set[str], level: int) -> int:
    """A later split may be wrapped more or less deeply than the first, whose classes lie at `level`."""

    def rank(each: int) -> tuple[int, int]:
        return len(classes.intersection(own[each] for own in parts.values() if len(own) > each)), -abs(each - level)

    return max(range(_shared(parts) + 1), key=rank)


def _are_shards(files: dict[str, list[str]], beside: Collection[str]) -> bool:
    """For sibling folders, with the names in each. Numbers alone do not tell, as classes may be 00000 and 00001 too."""
    if len(files) < 2 or all(map(_SHARD.fullmatch, files)):
        return len(files) > 1
    if not all(re.fullmatch(r"[0-9a-f]+", folder) for folder in files):
        return False
    # As img2dataset writes them.
    if {f"{folder}.parquet" for folder in files} <= {path.rpartition("/")[2] for path in beside}:
        return True
    # A picture's id decides its folder, which is the start of the id or of a range of ids.
    ids = {folder: [name.partition(".")[0] for name in names] for folder, names in files.items()}
    if all(
        re.fullmatch(f"{folder}[0-9a-f]{{{3 if folder[3:] else 15},}}", each) for folder in ids for each in ids[folder]
    ):
        return True
    if not all(each.isdecimal() for folder, own in ids.items() for each in (folder, *own)):
        return False
    starts = sorted(ids, key=int)
    ranges = [(ids[low], int(low), int(high)) for low, high in pairwise([*starts, str(2 * int(starts[-1]))])]
    return all(low + 100 <= high and low <= int(each) < high for own, low, high in ranges for each in own)


def _shards_at(level: int, parts: _Parts, names: Mapping[str, Sequence[str]], beside: Collection[str]) -> list[str]:
    files: dict[str, list[str]] = {}
    for folder, own in parts.items():
        if len(own) > level:
            files.setdefault(own[level], []).extend(names[folder][:100])
    return sorted(files) if _are_shards(files, beside) else []


def find_layout(rules: Rules, names: Mapping[str, Sequence[str]], beside: Collection[str] = ()) -> Layout:
    """`names` has the images that lie directly in each folder, and `beside` the paths of the other files."""
    counts = {folder: len(own) for folder, own in names.items()}
    parts, warnings = {folder: folder.split("/") if folder else [] for folder in counts}, list[str]()
    at, splits = _find_splits(rules, parts, counts, warnings)
    layout, depth = Layout(splits or {"": ""}, warnings=warnings), rules.class_depth
    groups = [
        {folder: own[:at] + own[at + 1 :] for folder, own in parts.items() if own[at : at + 1] == [split]}
        for split in splits
    ] or [parts]
    first = depth - 1 if depth else _first_level_of_several(groups[0], counts, min(at, _shared(groups[0])))
    while depth is None and (shards := _shards_at(first, groups[0], names, beside)):
        layout.shards, layout.shard_depth = layout.shards or shards, layout.shard_depth or first + 1
        groups = [{folder: own[:first] + own[first + 1 :] for folder, own in group.items()} for group in groups]
        first = _first_level_of_several(groups[0], counts, first) if any(map(len, groups[0].values())) else first
    classes = {own[first] for own in groups[0].values() if len(own) > first >= 0}
    layout.depth, layout.stock = first + 1, not at and not first and depth != 0
    for number, group in enumerate(groups):
        level = first if depth or not number else _level_like(group, classes, first)
        for folder, own in group.items():
            label = "/".join(own if depth == -1 else own[level : level + 1])
            layout.places[folder] = (number, "" if depth == 0 else label)
            layout.below[folder] = own[level + 1 :]
    return layout


def level_doubts(rules: Rules, layout: Layout) -> list[str]:
    """Warns of shards, and if the classes hold nothing but folders, which may be the real classes."""
    if layout.shards:
        return [
            f'Folders such as "{layout.shards[0]}" and "{layout.shards[1]}" are read as shards, and not as classes. If '
            f"they are classes, set source.class_depth to {layout.shard_depth}. If there are no classes, set it to 0."
        ]
    inner: dict[str, set[str]] = {}
    for folder, (split, label) in layout.places.items():
        if split == 0 and label:
            inner.setdefault(label, set()).add(next(iter(layout.below[folder]), ""))
    several = sorted(label for label, names in inner.items() if len(names - {""}) > 1)
    if rules.class_depth is not None or not several or 2 * sum("" in names for names in inner.values()) > len(inner):
        return []
    first, second, *_ = sorted(inner[several[0]] - {""})
    return [
        f'"{several[0]}" is read as one class, but the classes may lie further down, as "{first}" and "{second}" do. '
        f"If so, set source.class_depth to {layout.depth + 1}, or to -1 for each picture's own folder. If not, set it "
        f"to {layout.depth}."
    ]
