"""Which names mean train, val and test, and which split is trained on."""

import re
from collections.abc import Iterable, Mapping

from feedbench.loading.folders.rules import Rules

SPLITS = ("train", "val", "valid", "validation", "test")
_ROLES = {
    **dict.fromkeys(("train", "training", "trainval"), "train"),
    **dict.fromkeys(("val", "valid", "validation", "dev", "eval"), "val"),
    **dict.fromkeys(("test", "testing"), "test"),
}
_WORD = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])")


def _word_of(name: str) -> re.Match[str] | None:
    return next((word for word in _WORD.finditer(name) if word[0].lower() in _ROLES), None)


def role_of(name: str) -> str:
    """train for `Training` and for `seg_train`, and likewise val or test. Else ""."""
    word = _word_of(name)
    return _ROLES[word[0].lower()] if word else ""


def split_word(name: str) -> str:
    """As `role_of`, but the usual `valid` and `validation` stay as they are."""
    word = _word_of(name)
    return word[0].lower() if word and word[0].lower() in SPLITS else role_of(name)


def without_split_word(name: str) -> str:
    """What train/a_train.txt and val/a_val.txt have in common."""
    return _WORD.sub(lambda word: "" if word[0].lower() in _ROLES else word[0], name)


def holds_out(names: Iterable[str]) -> bool:
    """Whether one of the names means train, and another val or test."""
    roles = set(map(role_of, names)) - {""}
    return "train" in roles and len(roles) > 1


def split_folders(rules: Rules, names: Iterable[str]) -> dict[str, str]:
    """Those among sibling folders that are splits, in order, each with the name that its split gets.

    The usual names always count. Others count if they differ only in the word for the split, as `train_images` and
    `test_images` do, and `bullet train` and `test tube` do not.
    """
    names, given, alike = sorted(names), rules.given_splits, dict[str, list[str]]()
    for name in names:
        if word := _word_of(name):
            alike.setdefault(f"{name[: word.start()]}/{name[word.end() :]}".lower(), []).append(name)
    usual = [name for name in names if name.lower() in SPLITS]
    groups = [alike.get("/", [])] if usual or given else list(alike.values())
    found = next((group for group in groups if holds_out(group)), usual)
    own = [name for name in names if name.lower() in given]
    found = sorted({*found, *own}, key=lambda name: (SPLITS.index(given.get(name.lower()) or split_word(name)), name))
    plain = own or set(found) <= set(usual) or len(set(map(split_word, found))) < len(found)
    return {name: name if plain else split_word(name) for name in found}


def training_first(counts: Mapping[str, int]) -> list[str]:
    """The splits in their order, but the one to train on first. Where no name tells which, it is the largest."""
    names = list(counts)
    if any(map(is_training, names)):
        return sorted(names, key=lambda name: (name.lower() != "train", not is_training(name)))
    first = min(names, key=lambda name: (("", "val", "test").index(role_of(name)), -counts[name], name))
    return [first, *sorted(set(names) - {first})]


def is_training(name: str) -> bool:
    return name.lower().startswith("train") or role_of(name) == "train"
