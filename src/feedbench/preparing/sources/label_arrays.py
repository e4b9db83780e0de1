"""The arrays in a file of labels: NumPy's, IDX, HDF5 or MATLAB's."""

import io
import math
import re
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from feedbench.errors import UserError, one_line
from feedbench.preparing.sources.array_files import IDX_NAME, arrays_in, read_rows
from feedbench.preparing.sources.members import refuse_past_limits
from feedbench.preparing.sources.protocol import format_of

SUFFIXES = (".npy", ".npz", ".mat", ".h5", ".hdf5", "ubyte", "ubyte.gz")
_MOST_VALUES = 2**28


def read_matlab(path: Path, content: bytes | None = None, simplify: bool = True) -> dict[str, Any]:
    """The variables of a MATLAB 5 file. With `simplify`, a vector has one axis, and a structure is a dict."""
    from scipy.io import loadmat, whosmat

    size = path.stat().st_size if content is None else len(content)
    try:
        with path.open("rb") if content is None else io.BytesIO(content) as file:
            listed = whosmat(file)
            refuse_past_limits(path, len(listed), sum(math.prod(shape) for _, shape, _ in listed), size, size)
            variables = loadmat(file, simplify_cells=simplify)
    except UserError:
        raise
    except Exception as error:  # SciPy's reader raises many kinds.
        raise UserError(f"{path}: this MATLAB file cannot be read ({one_line(error)}); copy it again.") from None
    return {name: value for name, value in variables.items() if not name.startswith("__")}


def _vectors(name: str, value: Any) -> Iterator[tuple[str, np.ndarray]]:
    """The fields of a structure, or of an array of them, count as variables of their own."""
    if isinstance(value, list) and value and all(isinstance(each, dict) for each in value):
        value = {key: [each[key] for each in value] for key in value[0]}
    if isinstance(value, dict):
        yield from (pair for key, each in value.items() for pair in _vectors(key, each))
    elif isinstance(value, np.ndarray) and value.dtype.kind != "O":
        yield name, np.char.strip(value) if value.dtype.kind == "U" else value
    elif isinstance(value, list | np.ndarray) and all(map(np.isscalar, value)):
        yield name, np.array(list(value))
    elif isinstance(value, int | np.integer):
        yield name, np.array([value])


def holds_arrays(path: Path, head: bytes) -> bool:
    named = path.name.lower().endswith(SUFFIXES) or re.search(IDX_NAME, path.name)
    return bool(named) or head.startswith((b"\x93NUMPY", b"\x89HDF", b"MATLAB "))


def label_arrays(path: Path, content: bytes | None) -> dict[str, np.ndarray]:
    """Those that have one value or one row for each sample, by name. `content` stands in for the file."""
    if content is not None:
        with tempfile.TemporaryDirectory() as folder:
            (copy := Path(folder, path.name)).write_bytes(content)
            return label_arrays(copy, None)
    if format_of(path) == "hdf5":
        from feedbench.preparing.sources.hdf5_arrays import row_arrays  # Only such a file needs h5py.

        return row_arrays(path)
    if path.suffix.lower() == ".mat":
        return {name: values for each in read_matlab(path).items() for name, values in _vectors(*each)}
    stored = [each for each in arrays_in(path) if 0 < math.prod(each.shape) <= _MOST_VALUES and each.shape]
    return {each.name: read_rows(each, np.arange(each.shape[0])) for each in stored}
