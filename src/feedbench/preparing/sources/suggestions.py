"""Points out labels and splits that lie unread beside the pictures. A setting is tried before it is advised."""

import json
import posixpath
import re
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from feedbench.errors import UserError
from feedbench.loading.folders import suffixes
from feedbench.loading.folders.rules import setting
from feedbench.loading.folders.splits import holds_out, role_of, without_split_word
from feedbench.loading.stores.columns import BUILT_IN
from feedbench.preparing.sources import label_arrays
from feedbench.preparing.sources.box_advice import about_boxes
from feedbench.preparing.sources.label_file import WhichColumnError, with_label_files
from feedbench.preparing.sources.protocol import Beside, Listing, Source
from feedbench.preparing.sources.sidecars import Sidecars, stem_of
from feedbench.tables.user_columns import quoted

# A folder is listed anew in every run, so the trials must stay quick.
_MOST_GROUPS, _MOST_BYTES, _MOST_COLUMNS, _PROBED_FILES = 12, 2**25, 3, 20
_MOST_MATCHES = 2_000_000
_LABELS = re.compile("(label|solution|truth|setid|partition)[^/]*$", re.IGNORECASE)
_NO_LABELS = re.compile("readme|licen[cs]e|submission", re.IGNORECASE)
_SPLIT_LIST = re.compile("split|partition|setid", re.IGNORECASE)


@dataclass(frozen=True)
class _Trial:
    files: list[str]
    keys: dict[str, Any]
    """The other keys under `source` that go with them."""
    result: Listing
    others: list[str]
    """Columns that would do as well as the one in `keys`."""


def _labelled(listing: Listing) -> int:
    return int((listing.entries["class_id"] >= 0).sum()) if len(listing.classes) > 1 else 0


def _in_splits(listing: Listing) -> int:
    return int((listing.entries["split"] != "").sum()) if listing.entries["split"].nunique() > 1 else 0


def _groups(files: list[str], images: int) -> list[list[str]]:
    """Files that differ only in the word for a split, such as train.txt and val.txt, and then each of those alone."""
    alike: dict[str, list[str]] = {}
    for path in sorted(files, key=lambda path: (not _LABELS.search(path), len(posixpath.basename(path)), path)):
        alike.setdefault(without_split_word(path), []).append(path)
    groups = []
    for own in alike.values():
        parts = [path for path in own if "trainval" not in path.lower()]
        own = sorted(
            parts if holds_out(parts) and len(parts) < len(own) else own, key=lambda path: role_of(path) != "train"
        )
        groups += [own, own[:1]] if len(own) > 1 else [own]
    return groups[: min(_MOST_GROUPS, 2 + _MOST_MATCHES // images)]


class _Trials:
    def __init__(self, source: Source, listing: Listing, beside: Beside) -> None:
        self._source, self._listing, self._beside = source, listing, beside
        self._contents: dict[Path, bytes] = {}

    def _attempt(self, files: list[str], keys: dict[str, Any]) -> Listing:
        paths = [Path(self._beside.folder or self._source.path, file) for file in files]
        for path, file in zip(paths, files, strict=True):
            if path not in self._contents:
                self._contents[path] = self._beside.head(file, _MOST_BYTES + 1)
            if len(self._contents[path]) > _MOST_BYTES:
                raise UserError(f"{path} is too large to try.")
        source = replace(self._source, labels=list(map(str, paths)), **keys)
        return with_label_files(source, self._listing, paths, self._contents)

    def of(self, files: list[str], keys: dict[str, Any] | None = None) -> _Trial | None:
        with suppress(UserError, OSError):
            try:
                return _Trial(files, keys or {}, self._attempt(files, keys or {}), [])
            except WhichColumnError as error:
                for name in [] if keys else error.candidates[:_MOST_COLUMNS]:
                    if trial := self.of(files, {"columns": self._source.columns | {"label": name}}):
                        return replace(trial, others=[other for other in error.candidates if other != name])
        return None

    def advice(self, trial: _Trial) -> str:
        """The end of a sentence that names the files."""
        them = "them" if trial.files[1:] else "it"
        if not self._beside.folder:
            keys = f", with {setting(**trial.keys)}" if trial.keys else ""
            return f"copy {them} out of the source, and give {them} as source.labels{keys}."
        paths = [str(Path(self._beside.folder, file)) for file in trial.files]
        others = f" The label could also be {' or '.join(map(quoted, trial.others[:8]))}." if trial.others else ""
        return (
            f"give {them} as source.labels: {setting(labels=paths if paths[1:] else paths[0], **trial.keys)}.{others}"
        )


def _named(trial: _Trial, verb: str) -> str:
    *others, last = trial.files
    return f"{', '.join(others)} and {last} {verb}" if others else f"{last} {verb}s"


def _about_own_files(source: Source, listing: Listing, beside: Beside, own: list[str]) -> str:
    """For files that are each named after an image."""
    paths, kept, examples = listing.entries["path"].tolist(), list[str](), list[str]()
    some = list(map(suffixes.without_image_suffix, paths[:: len(paths) // _PROBED_FILES + 1]))
    sidecars, start = Sidecars(source, some, set(own), beside.read, anywhere=True), "are named after the images."
    for suffix in (each[1:] for each in suffixes.TEXTS):
        if example := min((path for path in own if path.endswith(f".{suffix}")), default=""):
            with suppress(UserError, ValueError, AttributeError):
                words = sidecars.by_suffix(suffix) or []
                if not any(map(re.compile(r"\s").search, words)) and 1 < len(set(words)) < len(words):
                    cure = setting(columns={"label": suffix})
                    return f"Files such as {example} {start} If they hold the labels, set source.columns: {cure}."
                names = list(json.loads(beside.head(example, _MOST_BYTES)).keys()) if suffix == "json" else [suffix]
                names = [name for name in names if name not in BUILT_IN and sidecars.keeps(name)]
                kept, examples = kept + names, examples + [example] * bool(names)
    cure = f"To deliver what they hold, set source.keep: {setting(keep=kept)}."
    return f"Files such as {' and '.join(examples)} {start} {cure}" if kept else ""


def _about_labels(trials: _Trials, tried: list[_Trial], listing: Listing, splitting: _Trial | None) -> str:
    # A column with a value of its own for nearly every image holds no classes.
    gains = [each for each in tried if _labelled(each.result) > _labelled(listing)]
    gains = [
        each for each in gains if len(each.result.classes) <= max(len(listing.classes), 2, 0.7 * _labelled(each.result))
    ]
    if not gains:
        return ""
    best = max(gains, key=lambda each: (_labelled(each.result), _in_splits(each.result)))
    rivals = [each.files[0] for each in gains if not set(each.files) & set(best.files)]
    if splitting and not _in_splits(best.result):
        best = trials.of([*best.files, *splitting.files], best.keys) or best
    also = f" Labels are also in {' and '.join(list(dict.fromkeys(rivals))[:3])}." if rivals else ""
    return f"If {_named(best, 'hold')} the labels, {trials.advice(best)}{also}"


def suggestions(source: Source, listing: Listing) -> tuple[str, list[str]]:
    """A sentence about labels that the listing lacks, or "", and warnings about splits that it lacks."""
    lacks_labels = _labelled(listing) < len(listing.entries) and not source.keep and source.class_depth != 0
    lacks_labels &= not (source.masks or source.boxes)
    lacks_splits = (listing.entries["split"] == "").all()
    if not (beside := listing.beside) or source.labels or not (lacks_labels or lacks_splits):
        return "", []
    stems = {stem_of(path) for path in listing.entries["path"].tolist()} if beside.paths else set()
    own = [path for path in beside.paths if stem_of(path) in stems]
    endings = (*suffixes.TABLES, *label_arrays.SUFFIXES)
    files = [path for path in set(beside.paths).difference(own) if path.lower().endswith(endings)]
    files = [path for path in files if not _NO_LABELS.search(posixpath.basename(path))]
    pair = holds_out(map(posixpath.basename, files))
    lists = [path for path in files if _SPLIT_LIST.search(name := posixpath.basename(path)) or (pair and role_of(name))]
    trials = _Trials(source, listing, beside)
    groups = _groups(files if lacks_labels else lists, len(listing.entries))
    tried = [trial for group in groups if (trial := trials.of(group))]
    # A list of splits must not change the labels that the images have.
    fitting = [each for each in tried if lacks_labels or each.result.classes == listing.classes] or tried
    splitting = max(fitting, key=lambda each: _in_splits(each.result), default=None) if lacks_splits else None
    splitting = splitting if splitting and _in_splits(splitting.result) else None
    about_labels = _about_labels(trials, tried, listing, splitting) if lacks_labels else ""
    if lacks_labels and not about_labels and len(listing.classes) < 2:
        boxes = (trials.of(group, {"keep": ["bbox", "category"]}) for group in groups if group[0].endswith(".json"))
        found = next((each for each in boxes if each and len(each.result.kept) == 2), None)
        about_labels = _about_own_files(source, listing, beside, own)
        if found:
            about_labels = f"To deliver the objects that {_named(found, 'list')}, {trials.advice(found)}"
        elif files and not about_labels and not splitting and beside.paths and listing.has_paths:
            about_labels = (
                f"No labels could be taken from the files beside the pictures, such as {min(files)}. Write a table "
                "with the columns path and label, and give it as source.labels."
            )
    if lacks_labels and len(listing.classes) < 2 and (of_boxes := about_boxes(source, listing, beside)):
        about_labels = f"{about_labels} {of_boxes}" if about_labels.startswith("If ") else of_boxes
    if not lacks_splits or not listing.has_paths or (splitting and splitting.files[0] in about_labels):
        return about_labels, []
    if splitting:
        cure = trials.advice(splitting)
        return about_labels, [
            f"All images are trained on, although {_named(splitting, 'seem')} to hold some out; {cure}"
        ]
    cure = "It cannot be used as it is, so write a table with the columns path and split, and give it as source.labels."
    return about_labels, [
        f"All images are trained on, although {path} seems to hold some out. {cure}" for path in sorted(lists)[:1]
    ]
