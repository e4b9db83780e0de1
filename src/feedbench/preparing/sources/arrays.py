"""Pictures in NumPy's, IDX or MATLAB 5 files as a source.

Most of these are compressed, and cannot be read from their middle. So the listing copies their arrays into one HDF5
file of `Source.copy`, and they are then found and read as those of any HDF5 file are.
"""

import math
import posixpath
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import h5py
import numpy as np

from feedbench.buckets import Location
from feedbench.errors import UserError
from feedbench.files import require_free_space, writing_into
from feedbench.loading.folders import suffixes
from feedbench.loading.folders.rules import refuse_too_many
from feedbench.loading.folders.splits import role_of
from feedbench.preparing.sources import SOURCES, hdf5_file
from feedbench.preparing.sources.array_files import IDX_NAME, StoredArray, arrays_in, blocks_of
from feedbench.preparing.sources.hdf5_arrays import STACKS
from feedbench.preparing.sources.hdf5_pixels import CHANNELS
from feedbench.preparing.sources.label_arrays import read_matlab
from feedbench.preparing.sources.members import refuse_past_limits
from feedbench.preparing.sources.protocol import Listing, Source, format_of
from feedbench.preparing.sources.shards import find_shards, shards_of

MAX_ARRAYS = 200

open_reader = hdf5_file.open_reader


def _shapes(path: Path) -> list[tuple[int, ...]]:
    with suppress(Exception):  # Its reader will say what is wrong, if it is given alone.
        if path.suffix.lower() != ".mat":
            return [array.shape for array in arrays_in(path)]
        from scipy.io import whosmat

        return [shape for _, shape, _ in whosmat(path)]
    return []


def recognises(path: Location) -> bool:
    """A folder with other pictures, or with a file of arrays for each sample, is a folder."""
    if not isinstance(path, Path) or not (shards := find_shards(path, SOURCES["arrays"].shards)).names:
        return False
    if not path.is_dir():
        return not path.is_file() or format_of(path) != "hdf5"
    folders = {posixpath.dirname(name) for name in shards.names}
    if len(shards.names) > MAX_ARRAYS or any(name.lower().endswith(suffixes.IMAGES) for name in shards.others):
        return False
    if len(folders) > 1 and not all(map(role_of, folders)):
        return False
    shapes = (shape for name in shards.names for shape in _shapes(path / name))
    is_idx = any(re.search(IDX_NAME, name) for name in shards.names)
    return is_idx or any(len(shape) == 4 or (len(shape) == 3 and shape[2] not in CHANNELS) for shape in shapes)


def _arrays(root: Path, names: list[str]) -> Iterator[tuple[str, StoredArray | np.ndarray]]:
    """Each under a name that tells its split, if anything does: train/x for the array x of train.npz."""
    for name in names:
        if name.endswith(".gz") and name.removesuffix(".gz") in names:  # torchvision keeps both.
            continue
        path = root / name
        stem = re.sub(rf"{IDX_NAME}.*|\.(npy|npz|mat)(\.gz)?$", "", name, flags=re.IGNORECASE).replace("t10k", "test")
        own: dict[str, StoredArray | np.ndarray]
        if path.suffix.lower() == ".mat":
            own = {key: each for key, each in read_matlab(path, simplify=False).items() if isinstance(each, np.ndarray)}
        else:
            own = {array.name: array for array in arrays_in(path)}
        size, unpacked = path.stat().st_size, sum(math.prod(each.shape) * each.dtype.itemsize for each in own.values())
        refuse_past_limits(path, len(own), unpacked, size, size)
        for key, array in own.items():
            yield stem if len(own) == 1 else key if len(names) == 1 else f"{stem}/{key}", array


def _copy(source: Source, target: Path) -> None:
    shards = shards_of(source)
    found = _arrays(Path(str(shards.root)), shards.names)
    arrays = {name: array for name, array in found if array.shape and array.dtype.kind in "biufSU"}
    if len(arrays) > MAX_ARRAYS:
        raise UserError(f"{source.path}: more than {MAX_ARRAYS} arrays, which is the limit; stack the pictures in one.")
    stacks = [array.shape for array in arrays.values() if len(array.shape) > 2]
    if not stacks:
        shapes = ", ".join(f"{name} is {array.shape}" for name, array in list(arrays.items())[:6])
        raise UserError(
            f"{source.path}: no array holds pictures ({shapes}); save them in the shape (pictures, height, width) or "
            "(pictures, height, width, channels)."
        )
    refuse_too_many(source.path, sum(max(shape) for shape in stacks))
    size = sum(math.prod(array.shape) * array.dtype.itemsize for array in arrays.values())
    require_free_space(target.parent, size, f"unpacking {source.path}")
    with writing_into(target.parent, "cache_dir"), h5py.File(target, "w") as file:
        file.attrs[STACKS] = True
        for name, array in arrays.items():
            blocks = [array] if isinstance(array, np.ndarray) else blocks_of(array)
            if array.dtype.kind == "U":
                file[name] = np.char.encode(np.concatenate(list(blocks)))
                continue
            dataset, start = file.create_dataset(name, array.shape, array.dtype.newbyteorder("=")), 0
            for block in blocks:
                dataset[start : (start := start + len(block))] = block


def list_entries(source: Source) -> Listing:
    _copy(source, hdf5_file.file_of(source))
    return hdf5_file.list_entries(source)
