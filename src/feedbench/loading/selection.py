"""Chooses the samples: several datasets and splits are joined, and `subset`, `exclude` and `classes` cut them down."""

import os
import warnings
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from feedbench.errors import UserError, nearest
from feedbench.loading.cache import CachePlace
from feedbench.loading.folders.splits import role_of
from feedbench.loading.samples.files import Files
from feedbench.loading.samples.join import Join
from feedbench.loading.samples.protocol import Samples
from feedbench.loading.samples.subset import Subset
from feedbench.loading.sources import Opened, open_samples
from feedbench.units import counted

_READING = ("checksums", "cache_dir", "cache_size", "storage_options", "source")


@dataclass(frozen=True)
class Selection:
    samples: Samples
    rows: int
    """Of the manifest. An index below this is known, though it may be in another split, or have been filtered out."""
    name: str = ""
    """Of the splits."""
    for_training: bool = True
    recommended: Mapping[str, Any] = field(default_factory=dict)
    other_splits: tuple[Callable[[], Opened], ...] = ()
    whole: Samples | None = None
    """The samples before any were left out."""

    def describe(self) -> str:
        samples, split = self.samples, f" ({self.name})" if self.name else ""
        among = f" of {len(self.whole):,}" if self.whole else ""
        place = "in place from" if all(isinstance(leaf, Files) for leaf in samples.leaves()) else "from"
        classes = counted(len(samples.classes), "class", "classes")
        return f"{len(samples):,}{among} samples in {classes}, {place} {samples.source}{split}"


def _names(given: Any) -> list[Any]:
    """One name or path, or a list, a set, an array, a tensor or a column of them."""
    if isinstance(given, str | os.PathLike):
        return [given]
    if isinstance(given, set | frozenset):  # Its own order differs from one process to the next.
        return sorted(given, key=str)
    values = given.tolist() if hasattr(given, "tolist") else given
    return list(values) if hasattr(values, "__iter__") else [values]


def _of_path(path: str | os.PathLike[str], arguments: Mapping[str, Any]) -> Selection:
    opening = partial(open_samples, path, **{key: arguments.get(key) for key in _READING})
    splits = [None] if arguments.get("split") is None else _names(arguments["split"])
    if not splits or len(set(splits)) < len(splits):
        raise ValueError(f"split must name each split once, not {arguments['split']!r}")
    first, *others = opened = [opening(split=split) for split in splits]
    names = [each.split for each in opened]
    return Selection(
        samples=Join([each.samples for each in opened], [0] * len(opened)) if others else first.samples,
        rows=max(each.rows for each in opened),
        name=" + ".join(names),
        for_training=first.splits[0] in names and role_of(first.splits[0]) in ("", "train"),
        recommended=first.recommended,
        other_splits=tuple(partial(opening, split=name, checksums=False) for name in first.splits if name not in names),
    )


def _of_one(path: Any, arguments: Mapping[str, Any]) -> Selection:
    if isinstance(path, str | os.PathLike):
        return _of_path(path, arguments)
    if not isinstance(selection := getattr(path, "selection", None), Selection):
        raise TypeError(
            f"path is an export, a folder, a Dataset from open_dataset or open_files, or a list of these, not "
            f"{type(path).__name__}. Give a DataLoader over any other Dataset to speed_up."
        )
    place = arguments.get("cache_dir"), arguments.get("cache_size")
    if place != (None, None):
        if not isinstance(selection.samples, Files):
            raise ValueError("cache_dir and cache_size have no effect on this open Dataset; give them to open_dataset")
        return replace(selection, samples=selection.samples.with_cache(CachePlace(*place)))
    return selection


def _joined(path: Any, arguments: Mapping[str, Any]) -> Selection:
    paths = list(path) if isinstance(path, list | tuple) else [path]
    if not paths:
        raise ValueError("path is an empty list")
    if not any(isinstance(each, str | os.PathLike) for each in paths):
        for key in ("split", "source", "storage_options", "checksums"):
            if arguments.get(key) is not None:
                raise ValueError(f"{key} has no effect on a Dataset that is open already; give it to open_dataset")
    first, *others = parts = [_of_one(each, arguments) for each in paths]
    if not others:
        return first
    offsets = np.cumsum([0, *(part.rows for part in parts)]).tolist()
    return replace(
        first,
        samples=Join([part.samples for part in parts], offsets[:-1]),
        rows=offsets[-1],
        for_training=any(part.for_training for part in parts),
        other_splits=tuple(each for part in parts for each in part.other_splits),
        whole=None,
    )


def _by_path(samples: Samples, wanted: set[str]) -> dict[str, list[int]]:
    """The indices that go by each of these paths: as the field `path` has it, or as the file is reached from here."""
    found: dict[str, list[int]] = {}
    for path, index in zip(samples.paths(np.arange(len(samples))), samples.indices.tolist(), strict=True):
        if path in wanted:
            found.setdefault(path, []).append(index)
    if rest := wanted - found.keys():
        names, reached = {Path(path).name for path in rest}, {Path(path).expanduser().resolve(): path for path in rest}
        for position, file in enumerate(samples.sample_files(np.arange(len(samples)))):
            if file and file.rpartition("/")[2] in names and (same := reached.get(Path(file).resolve())):
                found.setdefault(same, []).append(int(samples.indices[position]))
    return found


def indices_of(selection: Selection, given: Any, argument: str) -> np.ndarray:
    """For each index or path, its index; or -1 for a path in another split."""
    samples, names = selection.whole or selection.samples, _names(given)
    paths = {os.fspath(name) for name in names if isinstance(name, str | os.PathLike)}
    found = _by_path(samples, paths) if paths else {}
    for path in (path for path, indices in found.items() if len(indices) > 1):
        raise UserError(f'{argument}: "{path}" is the path of several samples; give its index: {found[path]}.')
    for opening in selection.other_splits:
        if paths - found.keys():
            with warnings.catch_warnings(action="ignore"):  # They were given when the first split was opened.
                found |= {path: [-1] for path in _by_path(opening().samples, paths - found.keys())}
    if unknown := paths - found.keys():
        example = samples.paths(np.arange(1))[0]
        raise UserError(
            f'{argument}: {samples.source} has no picture "{min(unknown)}"; its paths are like "{example}".'
        )
    indices = []
    for name in names:
        if isinstance(name, str | os.PathLike):
            indices.append(found[os.fspath(name)][0])
        elif isinstance(name, bool | np.bool_) or not hasattr(name, "__index__"):
            raise UserError(f"{argument} takes indices or paths, not {name!r}; for a mask, give dataset.indices[mask].")
        elif not 0 <= name < selection.rows:
            raise UserError(f"{argument}: {samples.source} has no index {name}; its last is {selection.rows - 1}.")
        else:
            indices.append(int(name))
    return np.array(indices, np.int64)


def _class_names(samples: Samples, given: Any) -> list[str]:
    names = [str(name) for name in _names(given)]
    for name in sorted(set(names) - set(samples.classes)):
        raise UserError(f'classes: {samples.source} has no class "{name}"; {nearest(name, samples.classes)[:300]}')
    if len(set(names)) < len(names):
        raise UserError(f'classes names "{next(name for name in names if names.count(name) > 1)}" twice.')
    return names


def select(path: Any, arguments: Mapping[str, Any]) -> Selection:
    """By the arguments of `open_loader` or `open_dataset`."""
    selection = _joined(path, arguments)
    samples, (subset, exclude, classes) = selection.samples, map(arguments.get, ("subset", "exclude", "classes"))
    if subset is None and exclude is None and classes is None:
        return selection
    kept = np.ones(len(samples), bool)
    if subset is not None:
        wanted = indices_of(selection, subset := _names(subset), "subset")
        if not (present := np.isin(wanted, samples.indices)).all():
            raise UserError(
                f"subset: {subset[present.argmin()]} is not among the samples of {samples.source}, since it "
                "is in another split or was left out. An index is a row of the manifest, and dataset.indices has "
                "those that are here."
            )
        distinct, counts = np.unique(wanted, return_counts=True)
        for index in distinct[counts > 1][:1]:
            raise UserError(f"subset names the index {index} twice; to repeat samples, give weights or a sampler.")
        kept &= np.isin(samples.indices, wanted)
    if exclude is not None:
        kept &= ~np.isin(samples.indices, indices_of(selection, exclude, "exclude"))
    if classes is not None:
        classes = _class_names(samples, classes)
        named = set(classes)
        kept &= np.isin(samples.labels, [label for label, name in enumerate(samples.classes) if name in named])
    if not kept.any():
        raise UserError(f"{samples.source}: subset, exclude and classes leave no sample.")
    return replace(selection, samples=Subset(samples, np.flatnonzero(kept), classes), whole=selection.whole or samples)


def chances(selection: Selection, weights: Any) -> np.ndarray:
    """Of each position at each draw."""
    samples = selection.samples
    if isinstance(weights, str):
        if weights != "balanced":
            raise ValueError(f'weights must be "balanced", a dict, or a number for each sample, not "{weights}"')
        _, classes, counts = np.unique(samples.labels, return_inverse=True, return_counts=True)
        weights = 1 / counts[classes]
    elif isinstance(weights, Mapping):
        by_index = np.ones(selection.rows + 1)  # The last takes those of other splits.
        by_index[indices_of(selection, list(weights), "weights")] = list(weights.values())
        weights = by_index[samples.indices]
    values = np.asarray(weights.cpu().double().numpy() if hasattr(weights, "cpu") else weights, np.float64)
    if values.shape != samples.labels.shape:
        raise ValueError(f"weights has the shape {values.shape}, and the split has {len(samples):,} samples")
    if not (np.isfinite(values).all() and values.min() >= 0 and values.max() > 0):
        raise ValueError("weights must be finite and not negative, and one at least must be above 0")
    values = values / values.max()
    return np.asarray(values / values.sum())
