"""What a user may say about a tree of folders, and how a warning spells such a setting."""

import fnmatch
import json
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from feedbench.errors import UserError

MAX_IMAGES = 20_000_000


@dataclass(frozen=True, kw_only=True)
class Rules:
    """The config's keys of the same names, under `source`."""

    splits: dict[str, list[str]] = field(default_factory=dict)
    class_depth: int | None = None
    numbering: str | None = None
    exclude: list[str] | None = None
    label_pattern: str | None = None
    masks: str | None = None
    mask_colours: list[list[int]] = field(default_factory=list)
    boxes: list[str] = field(default_factory=list)

    @property
    def given_splits(self) -> dict[str, str]:
        """The role of each name under `splits`, in lower case."""
        return {own.lower(): role for role, owns in self.splits.items() for own in owns}


def _as_yaml(value: object) -> str:
    if isinstance(value, dict):
        return "{" + ", ".join(f"{key}: {_as_yaml(each)}" for key, each in value.items()) + "}"
    if isinstance(value, str) and "\\" in value:
        return "'" + value.replace("'", "''") + "'"
    return json.dumps(value, ensure_ascii=False)


def setting(**keys: object) -> str:
    """Keys under `source`, ready to be pasted into a config."""
    return f"`source: {_as_yaml(keys)}`"


def _matcher(*patterns: str) -> Callable[[str], object]:
    return re.compile("|".join(map(fnmatch.translate, patterns))).match


def exclusion(place: str, patterns: list[str], paths: Sequence[str]) -> Callable[[str], object]:
    """Tells whether a path is left out. A pattern that matches none of `paths` is refused, as it must be mistyped."""
    for pattern in patterns:
        if not any(map(_matcher(pattern), paths)):
            bare = pattern.removeprefix(place).removeprefix("./").strip("*/")
            forms = (f"{bare}/*", f"*/{bare}/*", bare, f"*/{bare}", f"*{bare}*")
            meant = next((form for form in forms if any(map(_matcher(form), paths))), None)
            cure = f'did you mean "{meant}"?' if meant else f"a pattern must match a whole path, such as {paths[0]}."
            raise UserError(f'{place}: "{pattern}" of source.exclude matches no file; {cure}')
    return _matcher(*patterns)


def labels_by_pattern(place: str, pattern: str, paths: Sequence[str]) -> list[str]:
    """What the pattern's first group finds in each path, or ""."""
    search = re.compile(pattern).search
    labels = [next(iter(found.groups("")), "") if (found := search(path)) else "" for path in paths]
    if not any(labels):
        raise UserError(f"{place}: source.label_pattern finds nothing in any path, such as {paths[0]}; mend it.")
    return labels


def refuse_too_many(place: str, count: int) -> None:
    if count > MAX_IMAGES:
        raise UserError(f"{place}: more than {MAX_IMAGES:,} images, which is the limit; give a part of them.")
