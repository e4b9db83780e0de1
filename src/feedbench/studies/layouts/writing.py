"""Writes one file, and times that."""

import os
import time
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from feedbench.files import read_json, require_free_space
from feedbench.measuring.processes import run_fresh
from feedbench.notes import Notes
from feedbench.studies.layouts.choices import NODE_BYTES, NODE_NAMES, Recipe
from feedbench.studies.layouts.contents import Contents
from feedbench.studies.layouts.libraries import Chunks, Library, Node, load_library

FILE_NAME = "layout.h5"


def _add_sample(library: Library, parent: Node, path: str, values: np.ndarray, filters: Any) -> Node:
    group, _, name = path.rpartition("/")
    # One chunk of the sample's own size. PyTables would choose 64 kB however small the array is, and compress it all.
    chunks = values.shape if filters else None
    return library.add_array(library.add_group(parent, group) if group else parent, name, values, filters, chunks)


def write_file(path: Path, recipe: Recipe, arrays: np.ndarray, labels: np.ndarray) -> tuple[float, Chunks]:
    """Returns the seconds until the file is closed and on the disk, and its chunks. Labels are never compressed."""
    library = load_library(recipe.library)
    filters = library.filters(recipe.codec, recipe.level, shuffle=arrays.itemsize > 1)
    start = time.perf_counter()
    with library.create(path, recipe.attributes) as file:
        raw = library.add_group(file, "raw")
        if recipe.layout == "single_array":
            rows = recipe.chunk_rows
            wanted = (min(rows, len(arrays)), *arrays.shape[1:]) if isinstance(rows, int) else None
            node = library.add_array(raw, "input", arrays, filters, wanted)
            library.add_array(raw, "output", labels, None, None)
        else:
            inputs, outputs = library.add_group(raw, "input"), library.add_group(raw, "output")
            array_name, label_name = NODE_NAMES[recipe.layout]
            for number, array in enumerate(arrays):
                node = _add_sample(library, inputs, array_name.format(number), array, filters)
                _add_sample(library, outputs, label_name.format(number), labels[number, ...], None)
        chunks = library.chunks(node)
    with path.open("rb+") as written:
        os.fsync(written.fileno())
    return time.perf_counter() - start, chunks


def write_in_fresh_process(path: Path, recipe: Recipe, data: Path) -> Iterator[tuple[float, Chunks]]:
    yield write_file(path, recipe, np.load(data / "arrays.npy"), np.load(data / "labels.npy"))


def write_layout(recipe: Recipe, data: Path, out: Path) -> Notes:
    path = out / FILE_NAME
    arrays, labels = (np.load(data / name, mmap_mode="r") for name in ("arrays.npy", "labels.npy"))
    nodes = 0 if recipe.layout == "single_array" else len(arrays)
    require_free_space(out, arrays.nbytes + labels.nbytes + NODE_BYTES * nodes, f"the file {recipe.name}")
    contents = Contents(
        recipe.layout,
        recipe.codec,
        recipe.level,
        recipe.chunk_rows,
        len(arrays),
        list(arrays.shape[1:]),
        arrays.dtype.name,
        labels[0].nbytes,
        **read_json(data / "data.json"),
    )
    timeout_s = 120 + arrays.nbytes / 2e5 + nodes / 50
    outcome = run_fresh(partial(write_in_fresh_process, path, recipe, data), timeout_s=timeout_s)
    if outcome.status == "ok":
        ((write_s, chunks),) = outcome.values
        replace(contents, write_s=write_s, chunks=chunks, file_bytes=path.stat().st_size).save(out)
    else:
        path.unlink(missing_ok=True)
        replace(contents, status=f"not written: {outcome.status}").save(out)
    return Notes(failed=outcome.status != "ok")
