"""Several samples, one after the other. It only maps positions."""

import hashlib
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from feedbench.errors import UserError
from feedbench.loading.pixels.spans import concatenate
from feedbench.loading.samples.protocol import Pictures, Samples
from feedbench.loading.samples.subset import relabelled
from feedbench.loading.samples.targets import Boxes, joined
from feedbench.loading.stores import Access


class Join(Samples):
    def __init__(self, parts: Sequence[Samples], offsets: Sequence[int]) -> None:
        """Each offset is added to its part's indices. Classes are matched by name, and new ones come last."""
        self._parts, self._starts = parts, np.cumsum([0, *map(len, parts)])
        self.source = " + ".join(dict.fromkeys(part.source for part in parts))
        self.classes = list(dict.fromkeys(name for part in parts for name in part.classes))
        self.indices = np.concatenate([part.indices + offset for part, offset in zip(parts, offsets, strict=True)])
        self.labels = np.concatenate([relabelled(part.labels, part.classes, self.classes) for part in parts])
        self.forkable = all(part.forkable for part in parts)

    def _divided(self, positions: np.ndarray) -> tuple[list[tuple[Samples, np.ndarray]], np.ndarray]:
        """Each part with its own positions; and how to bring what they give, end to end, into the order asked."""
        numbers = self._starts.searchsorted(positions, "right") - 1
        present = np.unique(numbers).tolist() or range(len(self._parts))
        own = [(self._parts[number], positions[numbers == number] - self._starts[number]) for number in present]
        return own, np.argsort(np.argsort(numbers, kind="stable"))

    def _one(self, position: int) -> tuple[Samples, int]:
        number = int(self._starts.searchsorted(position, "right")) - 1
        return self._parts[number], position - int(self._starts[number])

    @property
    def access(self) -> tuple[Access, ...]:  # type: ignore[override]
        return ("stream",) if any(part.streams for part in self._parts) else ("indexed",)

    @property
    def fetched_bytes(self) -> int:
        return sum(part.fetched_bytes for part in self._parts)

    def leaves(self) -> list[Samples]:
        return [leaf for part in self._parts for leaf in part.leaves()]

    def block_edges(self) -> np.ndarray:
        firsts = [part.block_edges()[:-1] if part.streams else np.arange(len(part)) for part in self._parts]
        return np.concatenate([*(each + start for each, start in zip(firsts, self._starts, strict=False)), [len(self)]])

    @property
    def fingerprint(self) -> str:
        return hashlib.sha256("".join(part.fingerprint for part in self._parts).encode()).hexdigest()[:16]

    def paths(self, positions: np.ndarray) -> list[str]:
        parts, order = self._divided(positions)
        paths = [path for part, own in parts for path in part.paths(own)]
        return [paths[each] for each in order.tolist()]

    def sample_files(self, positions: np.ndarray) -> list[str]:
        parts, order = self._divided(positions)
        files = [file for part, own in parts for file in part.sample_files(own)]
        return [files[each] for each in order.tolist()]

    def pictures(self, positions: np.ndarray, mapped: bool) -> Pictures:
        parts, order = self._divided(positions)
        found = [part.pictures(own, mapped) for part, own in parts]
        spans = [each.spans for each in found if each.spans is not None]
        rows = np.concatenate([each.rows for each in found])[order]
        return Pictures(rows, concatenate(spans)[order] if len(spans) == len(found) else None)

    def read(self, positions: np.ndarray, mapped: bool) -> Iterator[np.ndarray]:
        numbers = self._starts.searchsorted(positions, "right") - 1
        readers = {
            number: self._parts[number].read(positions[numbers == number] - self._starts[number], mapped)
            for number in np.unique(numbers).tolist()
        }
        return (next(readers[number]) for number in numbers.tolist())

    def decode(self, position: int, content: np.ndarray, shrink: int = 1) -> np.ndarray:
        part, own = self._one(position)
        return part.decode(own, content, shrink)

    def unreadable(self, position: int, cause: str) -> UserError:
        part, own = self._one(position)
        return part.unreadable(own, cause)

    def picture_info(self, position: int) -> dict[Any, Any]:
        part, own = self._one(position)
        return part.picture_info(own)

    @property
    def moving(self) -> Sequence[str]:
        return [name for name in self._parts[0].moving if all(name in part.moving for part in self._parts)]

    @property
    def box_classes(self) -> Sequence[str]:
        named = [part.box_classes for part in self._parts]
        if any(named) and not all(named):
            raise UserError(f"{self.source}: only some of these name their boxes' classes, so they cannot be matched.")
        return list(dict.fromkeys(name for names in named for name in names))

    def _shares(self, positions: np.ndarray, pictures: Pictures) -> list[tuple[Samples, np.ndarray, Pictures]]:
        parts, order = self._divided(positions)
        rows = np.split(pictures.rows[np.argsort(order)], np.cumsum([len(own) for _, own in parts])[:-1])
        return [(part, own, Pictures(each, None)) for (part, own), each in zip(parts, rows, strict=True)]

    def masks(self, positions: np.ndarray, pictures: Pictures) -> Iterator[np.ndarray]:
        readers = [part.masks(own, each) for part, own, each in self._shares(positions, pictures)]
        numbers = np.unique(self._starts.searchsorted(positions, "right"), return_inverse=True)[1]
        return (next(readers[number]) for number in numbers.tolist())

    def boxes(self, positions: np.ndarray, pictures: Pictures) -> Boxes:
        found, classes = (
            [part.boxes(own, each) for part, own, each in self._shares(positions, pictures)],
            self.box_classes,
        )
        if classes:
            found = [replace(each, labels=relabelled(each.labels, each.classes, classes)) for each in found]
        return joined(found, classes)[self._divided(positions)[1]]

    @property
    def columns(self) -> Sequence[str]:
        return [name for name in self._parts[0].columns if all(name in part.columns for part in self._parts)]

    def column(self, name: str, positions: np.ndarray) -> Any:
        parts, order = self._divided(positions)
        values = [part.column(name, own) for part, own in parts]
        # The type of a batch must not depend on which parts it happens to draw from.
        none = [part.column(name, np.arange(0)) for part in self._parts]
        if all(isinstance(each, np.ndarray) and each.shape == none[0].shape for each in none):
            return np.concatenate([*none, *values])[order]
        rows = [row for each in values for row in each]
        return [rows[each] for each in order.tolist()]

    def source_scales(self, positions: np.ndarray) -> np.ndarray:
        parts, order = self._divided(positions)
        return np.asarray(np.concatenate([part.source_scales(own) for part, own in parts])[order])

    def files(self) -> list[Path]:
        return [file for part in self._parts for file in part.files()]

    def check(self, rank: int, world_size: int) -> bool:
        return sum(part.check(rank, world_size) for part in self._parts) > 0

    def changed(self, positions: np.ndarray) -> bool:
        return sum(part.changed(own) for part, own in self._divided(positions)[0]) > 0

    def check_one(self, position: int) -> None:
        part, own = self._one(position)
        part.check_one(own)

    def close(self) -> None:
        for part in self._parts:
            part.close()
