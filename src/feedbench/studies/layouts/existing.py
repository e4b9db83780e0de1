"""Inspects a user's HDF5 file: finds its layout and codec, and checks that arrays and labels pair up."""

import re
from pathlib import Path
from typing import Any

import h5py
import hdf5plugin
import numpy as np

from feedbench.errors import UserError, one_line
from feedbench.studies.layouts.choices import INPUT, NODE_NAMES, OUTPUT
from feedbench.studies.layouts.contents import Contents
from feedbench.studies.layouts.settings import InspectSettings

_FILTERS = {
    h5py.h5z.FILTER_DEFLATE: "gzip",
    h5py.h5z.FILTER_LZF: "lzf",
    hdf5plugin.BZIP2_ID: "bzip2",
    hdf5plugin.BLOSC_ID: "blosc",
    hdf5plugin.BLOSC2_ID: "blosc2",
}
_BLOSC_CODECS = {1: ":lz4", 2: ":lz4hc", 3: ":snappy", 4: ":zlib", 5: ":zstd"}
_LAYOUTS = "docs/reference/layouts.md shows the three layouts"


def _codec(array: Any) -> tuple[str, int | None]:
    properties = array.id.get_create_plist()
    for place in range(properties.get_nfilters()):
        number, _, values, stored_name = properties.get_filter(place)
        if number in (h5py.h5z.FILTER_SHUFFLE, h5py.h5z.FILTER_FLETCHER32):
            continue
        name = _FILTERS.get(number) or stored_name.decode(errors="replace").split(";")[0] or f"filter {number}"
        if name in ("blosc", "blosc2") and len(values) > 4:
            return name + "".join(_BLOSC_CODECS.get(inner, "") for inner in values[6:7]), values[4]
        return name, values[0] if name in ("gzip", "bzip2") and values else None
    return "none", None


def _array(path: Path, file: Any, name: str) -> Any:
    node = file.get(name)
    if not isinstance(node, h5py.Dataset) or node.shape is None:
        raise UserError(f"{path}: there is no array at {name}; {_LAYOUTS}.")
    # The size, the codec and the eviction from the page cache would be those of the wrong file.
    if node.is_virtual or node.external or node.id.fileno != file.id.fileno:
        raise UserError(f"{path}: {name} keeps its data in another file; copy the data into this one.")
    if node.dtype.kind == "O" and h5py.check_string_dtype(node.dtype):
        raise UserError(f"{path}: {name} holds text of variable length; store numbers, or names of a fixed length.")
    if node.dtype.kind == "O":
        raise UserError(f"{path}: {name} is ragged or pickled (of variable length); store arrays of one shape.")
    if node.dtype.kind not in ("uifbS" if name.startswith(OUTPUT) else "uifb"):
        raise UserError(f"{path}: {name} holds {node.dtype}; expected numbers.")
    return node


def _same_count(path: Path, arrays: int, labels: int) -> None:
    if arrays != labels:
        raise UserError(f"{path} has {arrays:,} arrays and {labels:,} labels; store one label for each array.")
    if not arrays:
        raise UserError(f"{path}: {INPUT} holds no samples; give a file that has some.")


def _per_sample(path: Path, file: Any) -> tuple[str, int, Any, np.ndarray]:
    """The layout, the first number, the first array and all labels."""
    names = [str(name) for name in file[INPUT]]
    _same_count(path, len(names), len(file[OUTPUT]))
    layout = "group_per_sample" if names[0].startswith("example") else "node_per_sample"
    array_name, label_name = NODE_NAMES[layout]
    expected = re.compile(array_name.partition("/")[0].format(r"(\d+)"))
    numbers = []
    for name in names:
        if not (match := expected.fullmatch(name)):
            raise UserError(f"{path}: {INPUT}/{name} is not named like {array_name.format(0)}; {_LAYOUTS}.")
        numbers.append(int(match[1]))
    first, labels = min(numbers), []
    models: list[Any] = []
    for number in range(first, first + len(names)):
        pair = [_array(path, file, name.format(number)) for name in (f"{INPUT}/{array_name}", f"{OUTPUT}/{label_name}")]
        models = models or pair
        for node, model in zip(pair, models, strict=True):
            if (node.shape, node.dtype) != (model.shape, model.dtype):
                raise UserError(
                    f"{path} is ragged: {node.name} is {node.shape} {node.dtype}, and {model.name} is {model.shape} "
                    f"{model.dtype}; pad or resize the samples to one shape and type."
                )
        labels.append(pair[1][()])
    return layout, first, models[0], np.array(labels)


def inspect(path: Path) -> tuple[Contents, np.ndarray]:
    """The file's contents and its labels. Of the arrays, only the headers are read."""
    if not h5py.is_hdf5(path):
        raise UserError(f"{path} is not an HDF5 file; .npy, .npz and IDX files go under layouts.arrays.")
    try:
        with h5py.File(path, "r") as file:
            if missing := [name for name in (INPUT, OUTPUT) if file.get(name) is None]:
                held = ", ".join(map(str, list(file)[:5])) or "nothing"
                raise UserError(f"{path} has no {missing[0]} (its root holds {held}); {_LAYOUTS}.")
            if all(isinstance(file[name], h5py.Group) for name in (INPUT, OUTPUT)):
                layout, first, array, labels = _per_sample(path, file)
                shape = array.shape
                rows: int | str = 1
            else:
                array, output = _array(path, file, INPUT), _array(path, file, OUTPUT)
                _same_count(path, *((node.shape or (0,))[0] for node in (array, output)))
                layout, first, labels = "single_array", 0, output[()]
                shape, rows = array.shape[1:], array.chunks[0] if array.chunks else "auto"
            if array.size and not array.id.get_storage_size():
                raise UserError(f"{path}: {array.name} was created but never written; give the finished file.")
            return Contents(
                layout,
                *_codec(array),
                rows,
                len(labels),
                list(shape),
                array.dtype.name,
                labels[:1].nbytes,
                origin="",
                first=first,
                chunks=array.chunks,
                file_bytes=path.stat().st_size,
            ), labels
    except OSError as error:
        raise UserError(
            f"{path} cannot be read ({one_line(error)}); close any program that writes it, or copy it again."
        ) from None


def inspect_layout(settings: InspectSettings, out: Path) -> None:
    contents, labels = inspect(settings.path)
    contents.save(out)
    # Without h5py's notes on the type, which NumPy cannot save.
    np.save(out / "labels.npy", labels.view(labels.dtype.str))
