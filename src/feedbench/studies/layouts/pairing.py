"""Finds the arrays under `layouts.arrays`, and which labels belong to which of them."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from feedbench.errors import UserError
from feedbench.files import files_under
from feedbench.preparing.sources.array_files import NotAnArrayError, StoredArray, arrays_in

_ROLES = {
    "labels": {"label", "labels", "y", "target", "targets", "output", "outputs"},
    "arrays": {"image", "images", "imgs", "x", "data", "input", "inputs", "features", "array", "arrays"},
}
_SPLITS = {"train": "train", "val": "val", "valid": "val", "test": "test", "t10k": "test"}
_SUFFIXES = re.compile(r"([-._]idx\d[-._]\w+|\.npy|\.npz|\.idx)?(\.gz)?$", re.IGNORECASE)
_NAMING = "name them like x_train and y_train, or train-images and train-labels"


@dataclass(frozen=True)
class Pair:
    arrays: StoredArray
    labels: StoredArray | None


@dataclass(frozen=True)
class Found:
    pairs: list[Pair]
    left_out: list[str]
    """What looks like data and is not used."""

    @property
    def count(self) -> int:
        return sum(pair.arrays.shape[0] for pair in self.pairs)

    @property
    def stored(self) -> list[StoredArray]:
        return [each for pair in self.pairs for each in (pair.arrays, pair.labels) if each]


def visible_files(folder: Path) -> list[Path]:
    files = files_under(folder)
    return [file for file in files if not any(part.startswith(".") for part in file.relative_to(folder).parts)]


def _gather(path: Path, left_out: list[str]) -> list[StoredArray]:
    if not path.is_dir():
        return arrays_in(path)
    files, found, refusals = visible_files(path), [], []
    present = set(files)
    for file in files:
        # torchvision keeps each of MNIST's files both gzipped and not.
        if file.suffix.lower() == ".gz" and file.with_suffix("") in present:
            continue
        try:
            found += arrays_in(file)
        except NotAnArrayError as error:
            if re.search(r"\.np[yz]|ubyte", file.name, re.IGNORECASE):
                raise
            if "pickle" in str(error).removeprefix(str(file)):
                refusals.append(error)
                left_out.append(f"{file} (a pickle)")
    if not found:
        raise refusals[0] if refusals else UserError(f"{path} holds no .npy, .npz or IDX file; check layouts.arrays.")
    return found


def _words(name: str) -> list[str]:
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", _SUFFIXES.sub("", name, count=1))
    return re.findall(r"[^\W_]+", spaced.lower())


def _role_and_key(array: StoredArray, alone: bool) -> tuple[str | None, tuple[str, ...]]:
    """`x_train` and `y_train` have different roles and the same key. A file's name counts if the array is alone."""
    names = [_words(array.member or ""), _words(array.path.name)]
    # The labels' words go first: `image_labels` holds labels.
    telling = names if alone else names[:1]
    role = next((role for words in telling for role, known in _ROLES.items() if known.intersection(words)), None)
    rest = [word for words in names for word in words if not any(word in known for known in _ROLES.values())]
    return role, (str(array.path.parent), *rest)


def _pair_up(stored: list[StoredArray], left_out: list[str]) -> list[Pair]:
    if len(stored) == 1:
        return [Pair(stored[0], None)]
    per_file = Counter(array.path for array in stored)
    named = {array: _role_and_key(array, per_file[array.path] == 1) for array in stored}
    arrays, labels = ([each for each in stored if named[each][0] == role] for role in ("arrays", "labels"))
    if len(stored) == 2 and len(arrays) < 2 and len(labels) < 2:
        by_size = sorted(stored, key=lambda each: (each not in arrays, each in labels, -len(each.shape)))
        if arrays or labels or len(by_size[0].shape) > len(by_size[1].shape):
            return [Pair(*by_size)]
    if not arrays:
        listed = ", ".join(map(str, stored[:4])) + (" and more" if len(stored) > 4 else "")
        raise UserError(f"{listed}: cannot tell the arrays from the labels; stack the samples, and {_NAMING}.")
    left_out += [str(each) for each in stored if named[each][0] is None]
    if len(arrays) == len(labels) == 1:
        return [Pair(arrays[0], labels[0])]
    waiting = {named[each][1]: each for each in labels}
    arrays.sort(key=lambda each: "train" not in named[each][1])
    pairs = [Pair(each, waiting.pop(named[each][1], None)) for each in arrays]
    for pair in pairs:
        if pair.labels is None and (labels or len(pairs) > 1):
            raise UserError(f"{pair.arrays} has no labels of a matching name; stack the samples, and {_NAMING}.")
    used = {pair.labels for pair in pairs}
    left_out += [str(each) for each in labels if each not in used]
    return pairs


def _splits(array: StoredArray) -> set[str]:
    return {_SPLITS[word] for word in _words(array.member or array.path.name) if word in _SPLITS}


def _check(pair: Pair, first: Pair) -> None:
    arrays, labels = pair.arrays, pair.labels
    if labels and _splits(arrays) and _splits(labels) and _splits(arrays).isdisjoint(_splits(labels)):
        raise UserError(f"{arrays} and {labels} are named after different splits; give the labels of these arrays.")
    if len(arrays.shape) < 2 or 0 in arrays.shape:
        raise UserError(f"{arrays} has the shape {arrays.shape}; expected (samples, ...), with a sample in each row.")
    if arrays.dtype.kind not in "uifb":
        raise UserError(f"{arrays} holds {arrays.dtype}; expected integers, floats or booleans.")
    if labels:
        if labels.dtype.kind not in "uifbSU" or not labels.row_bytes:
            raise UserError(f"{labels} holds {labels.dtype} of shape {labels.shape}; expected numbers or names.")
        if labels.shape[:1] != arrays.shape[:1]:
            raise UserError(
                f"{arrays} has {arrays.shape[0]:,} arrays, but {labels} has {(labels.shape or (1,))[0]:,} labels; "
                "give one label for each array."
            )
    for this, other in ((arrays, first.arrays), (labels, first.labels)):
        if this and other and this.shape[1:] != other.shape[1:]:
            raise UserError(
                f"the arrays are ragged: {this} has samples of shape {this.shape[1:]}, and {other} of "
                f"{other.shape[1:]}; pad or resize them to one shape."
            )
    if arrays.dtype.name != first.arrays.dtype.name:
        raise UserError(
            f"{arrays} holds {arrays.dtype.name}, and {first.arrays} {first.arrays.dtype.name}; save them as one type."
        )


def find_pairs(paths: Sequence[Path]) -> Found:
    """Reads only headers, so bad input is refused before anything is measured."""
    left_out: list[str] = []
    stored = list(dict.fromkeys(array for path in paths for array in _gather(path, left_out)))
    pairs = _pair_up(stored, left_out)
    for pair in pairs:
        _check(pair, pairs[0])
    return Found(pairs, left_out)
