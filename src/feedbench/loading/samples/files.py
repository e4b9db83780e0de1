"""Picture files that are read where they lie. They are never written to, and opening them reads none."""

import hashlib
import json
import os
import warnings
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from copy import copy
from functools import cached_property
from importlib.util import find_spec
from itertools import compress
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from feedbench.errors import UserError
from feedbench.loading.cache import CachePlace
from feedbench.loading.file_index import HEADER, RECORD, FileIndex, capacities_for, checks_of, keys_of
from feedbench.loading.folders.tree import printable
from feedbench.loading.pictures.assumptions import pixel_warnings
from feedbench.loading.pictures.formats import BrokenImageError
from feedbench.loading.pictures.masks import fitted, mask_values
from feedbench.loading.pictures.reading import Reading
from feedbench.loading.pixels.kernel import binding
from feedbench.loading.pixels.spans import Spans, spans_of_paths
from feedbench.loading.samples.protocol import FOREIGN, DoubtfulPictureError, Pictures, Samples
from feedbench.loading.samples.targets import BOX_LABELS, BOXES, MASK, Boxes, MaskFiles, MisfitError
from feedbench.loading.stamps import stat_files
from feedbench.units import format_bytes

MAX_FILE_BYTES = 2**30
# Enough for a network file system, on which each file costs a round trip.
_AT_ONCE, _FILES_PER_THREAD = 32, 16
_JPEG_SUFFIXES = (b".jpg", b".jpeg", b".jpe", b".jfif")
_MOST_NAMED, _JUDGED_TOGETHER = 20, 32


def _content(file: bytes) -> bytes:
    try:
        # Without O_NONBLOCK, opening a named pipe would wait for ever.
        with open(os.open(file, os.O_RDONLY | os.O_NONBLOCK), "rb", buffering=0) as opened:  # noqa: PTH123
            if (size := os.fstat(opened.fileno()).st_size) > MAX_FILE_BYTES:
                raise BrokenImageError(f"{format_bytes(size)} is past the limit of 1 GiB for one file")
            return opened.readall() if size else b""
    except (FileNotFoundError, IsADirectoryError):
        raise BrokenImageError("missing, a broken link, or not a regular file") from None
    except OSError as error:
        raise BrokenImageError(f"cannot be read ({error.strerror})") from None


class Files(Samples):
    mask_files: MaskFiles | None = None
    all_boxes: Boxes | None = None

    def __init__(
        self,
        root: Path,
        paths: Sequence[str],
        labels: np.ndarray,
        classes: list[str],
        indices: np.ndarray | None = None,
        reading: Reading | None = None,
        cache: CachePlace | None = None,
        source: str = "",
    ) -> None:
        """A path that is not absolute lies below `root`."""
        self.labels, self.classes = np.asarray(labels, np.int64), classes
        self.indices = np.arange(len(paths)) if indices is None else indices
        self._root, self._reading, self._cache = (
            os.fsencode(root / "_")[:-1],
            reading or Reading(),
            cache or CachePlace(),
        )
        # One text takes a fifth of the memory of a list, and a forked worker copies none of it.
        self._names = os.fsencode("\0".join(paths)) + b"\0"
        self._starts = np.concatenate([[0], np.flatnonzero(np.frombuffer(self._names, np.uint8) == 0) + 1])
        if len(self._starts) != len(paths) + 1:
            raise UserError(f"{next(path for path in paths if chr(0) in path)!r} is no path, as it holds a zero byte.")
        self.source = source or os.path.commonpath([(root / each).parent for each in (min(paths), max(paths))])
        self._opened: tuple[int, FileIndex] | None = None
        self._assumed: dict[int, str] | None = {}

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_opened": None}

    def with_cache(self, cache: CachePlace) -> "Files":
        other = copy(self)
        other._cache = cache
        return other

    @cached_property
    def _listing(self) -> str:
        return hashlib.sha256(self._names).hexdigest()[:16]

    @property
    def fingerprint(self) -> str:
        return hashlib.sha256(self._listing.encode() + self.labels.tobytes()).hexdigest()[:16]

    def _given(self, positions: np.ndarray) -> list[bytes]:
        names, ranges = (
            self._names,
            zip(self._starts[positions].tolist(), self._starts[positions + 1].tolist(), strict=True),
        )
        return [names[start : stop - 1] for start, stop in ranges]

    def _files(self, positions: np.ndarray) -> list[bytes]:
        return [name if name.startswith(b"/") else self._root + name for name in self._given(positions)]

    def _file_array(self, positions: np.ndarray) -> np.ndarray:
        """`_files` as an array of bytes, which takes no Python for each."""
        starts, ends = self._starts[positions, None], self._starts[positions + 1, None] - 1
        places = np.minimum(starts + np.arange((ends - starts).max(initial=0) + 1), ends)
        letters = np.frombuffer(self._names, np.uint8)[places]
        roots = np.where(letters[:, 0] == ord("/"), b"", self._root)
        return np.char.add(roots, letters.view(f"S{letters.shape[1]}")[:, 0])

    def paths(self, positions: np.ndarray) -> list[str]:
        return [printable(os.fsdecode(name)) for name in self._given(positions)]

    @property
    def decoded_in_python(self) -> int:
        files = self._files(np.arange(0, len(self), len(self) // 100 + 1))
        others = [file for file in files if not file.lower().endswith(_JPEG_SUFFIXES)]
        if others and binding.load_kernel():  # It also decodes plain PNG files.
            others = list(compress(others, stat_files(others, _threads(others), headers=True)["format"] < 0))
        return len(self) * len(others) // len(files)

    def sample_files(self, positions: np.ndarray) -> list[str]:
        return list(map(os.fsdecode, self._files(positions)))

    def files(self) -> list[Path]:
        return list(map(Path, self.sample_files(np.arange(len(self)))))

    @property
    def _index(self) -> FileIndex:
        """Each process opens its own when it first needs it."""
        if self._opened is None or self._opened[0] != os.getpid():
            # What a row says also depends on these.
            family = f"{self.source} {self._reading.corrected} {self._reading.max_pixels} {bool(binding.load_kernel())}"
            index = FileIndex(self._cache, family, self._listing, len(self), lambda: self._files(np.arange(len(self))))
            self._opened = os.getpid(), index
        return self._opened[1]

    def check(self, rank: int, world_size: int) -> bool:
        _ = self._index  # Before any worker, so that only one process says if it cannot be written.
        return False

    def _probed(self, positions: np.ndarray, files: list[bytes]) -> tuple[np.ndarray, np.ndarray]:
        """The rows of the index for these files, from their headers; and the files' sizes."""
        found, reading = stat_files(files, _threads(files), headers=True), self._reading
        records = np.zeros(len(files), RECORD)
        for name in HEADER:
            records[name] = found[name]
        if not reading.corrected:
            turned = found["orientation"] >= 5
            records["width"][turned], records["height"][turned] = found["height"][turned], found["width"][turned]
            records["orientation"] = 1
        large = (found["width"].astype(np.int64) * found["height"] > reading.max_pixels) | (
            found["size"] > MAX_FILE_BYTES
        )
        rows, broken = np.flatnonzero((found["format"] < 0) | (found["error"] != 0) | large).tolist(), {}

        def probe(row: int) -> None:
            try:
                width, height = reading.size(_content(files[row]))
                records[list(HEADER)][row] = FOREIGN, width, height, 1
            except BrokenImageError as error:
                broken[int(positions[row])] = str(error)

        with ThreadPoolExecutor(_threads(rows), "feedbench") as pool:
            list(pool.map(probe, rows))
        if broken:
            raise self._refusal(broken)
        records["key"], records["check"] = keys_of(files), checks_of(records, found)
        return records, found["size"]

    def pictures(self, positions: np.ndarray, mapped: bool) -> Pictures:
        index, (distinct, places) = self._index, np.unique(positions, return_inverse=True)
        files, records, sizes = self._file_array(distinct), index.records(distinct), np.zeros(len(distinct), np.int64)
        # Each file is looked at each time, so one that is changed in mid-training is noticed too.
        if len(known := np.flatnonzero(records["check"])):
            stats = stat_files(files[known], _threads(known))
            sizes[known] = stats["size"]
            records["check"][known[records["check"][known] != checks_of(records[known], stats)]] = 0
        if len(new := np.flatnonzero(records["check"] == 0)):
            records[new], sizes[new] = self._probed(distinct[new], files[new].tolist())
        wanted = np.where(records["format"] == binding.JPEG, capacities_for(sizes), 0)
        if len(changed := np.union1d(new, np.flatnonzero((wanted > records["capacity"]) & index.growing))):
            index.store(distinct[changed], records[changed], wanted[changed])
        rows = np.stack([records[each].astype(np.int64) for each in HEADER], axis=1)[places]
        if not binding.load_kernel():
            return Pictures(rows, None)
        paths, (slots, memory) = spans_of_paths(files), index.slots(positions)
        return Pictures(rows, Spans(paths.addresses[places], paths.lengths[places], (paths, memory), True, slots=slots))

    def read(self, positions: np.ndarray, mapped: bool) -> Iterator[np.ndarray]:
        for position, file in zip(positions.tolist(), self._files(positions), strict=True):
            try:
                content = _content(file)
            except BrokenImageError as error:
                raise self._refusal({position: str(error)}) from None
            yield np.frombuffer(content, np.uint8)

    def decode(self, position: int, content: np.ndarray, shrink: int = 1) -> np.ndarray:
        try:
            pixels, assumed = self._reading.pixels(content.tobytes())
        except BrokenImageError as error:
            raise self._refusal({position: str(error)}) from None
        if assumed:
            self._note(position, assumed)
        return pixels

    def picture_info(self, position: int) -> dict[Any, Any]:
        if self._reading.corrected:
            return {}
        with Image.open(self._files(np.array([position]))[0]) as image:
            return {key: value for key, value in image.info.items() if key != "transparency"}

    @property
    def moving(self) -> Sequence[str]:
        return [MASK] * bool(self.mask_files) + [BOXES, BOX_LABELS] * bool(self.all_boxes)

    @property
    def box_classes(self) -> Sequence[str]:
        return self.all_boxes.classes if self.all_boxes else ()

    def masks(self, positions: np.ndarray, pictures: Pictures) -> Iterator[np.ndarray]:
        assert self.mask_files
        for position, (_, width, height, orientation) in zip(positions.tolist(), pictures.rows.tolist(), strict=True):
            file = os.path.join(self._root, os.fsencode(self.mask_files.paths[position]))  # noqa: PTH118
            try:
                values = mask_values(_content(file), self.mask_files.colours, self._reading.max_pixels)
                yield fitted(values, (width, height), orientation)
            except BrokenImageError as error:
                raise self._refusal({position: f"its mask {printable(os.fsdecode(file))}: {error}"}) from None

    def boxes(self, positions: np.ndarray, pictures: Pictures) -> Boxes:
        assert self.all_boxes
        own = self.all_boxes[positions]
        if own.sizes is None:
            return own
        try:
            return own.fitted(pictures.rows[:, 1:3], pictures.rows[:, 3])[0]
        except MisfitError as error:
            raise self._refusal({int(positions[error.sample]): str(error)}) from None

    def _note(self, position: int, assumed: str) -> None:
        """Warns once, as the audit would, when enough pictures of unusual values have been seen."""
        if (seen := self._assumed) is not None:
            seen[position] = assumed
            if len(seen) >= min(_JUDGED_TOGETHER, len(self) // 2):
                self._assumed, seen = None, dict(seen)
                for warning in pixel_warnings(self.paths(np.array(list(seen))), seen.values()):
                    warnings.warn(f"{self.source}: {warning}", stacklevel=2)

    def unreadable(self, position: int, cause: str) -> UserError:
        error = self._refusal({position: cause})
        # Without simplejpeg, the audit's decoder would overlook damage that the kernel has found.
        return DoubtfulPictureError(str(error)) if not self._reading.corrected or find_spec("simplejpeg") else error

    def _refusal(self, causes: dict[int, str]) -> UserError:
        positions = np.array(sorted(causes)[:_MOST_NAMED])
        paths = json.dumps(self.paths(positions), ensure_ascii=False)
        others = f" Nor can {len(causes) - 1:,} more be loaded." if len(causes) > 1 else ""
        return UserError(
            f"{printable(os.fsdecode(self._files(positions)[0]))} cannot be loaded: {causes[positions[0]]}.{others} "
            f"Mend or remove such files, or give open_loader exclude={paths}. "
            "The workflow's audit lists them all in quarantine.csv."
        )


def _threads(files: Sequence[object] | np.ndarray) -> int:
    return min(_AT_ONCE, 1 + len(files) // _FILES_PER_THREAD)
