"""Writes one file, and times that."""

import math
import os
import time
from collections.abc import Iterator
from contextlib import ExitStack, suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from feedbench.files import read_json, require_free_space
from feedbench.measuring.processes import Call, FreshProcess, Outcome, instruction, quick_process
from feedbench.notes import Notes
from feedbench.studies.layouts.choices import NODE_BYTES, NODE_NAMES, FileForm
from feedbench.studies.layouts.contents import Contents
from feedbench.studies.layouts.libraries import Chunks, Library, Node, load_library

FILE_NAME = "layout.h5"


def _add_sample(library: Library, parent: Node, path: str, values: np.ndarray, filters: Any) -> Node:
    group, _, name = path.rpartition("/")
    # One chunk of the sample's own size. PyTables would choose 64 kB however small the array is, and compress it all.
    chunks = values.shape if filters else None
    return library.add_array(library.add_group(parent, group) if group else parent, name, values, filters, chunks)


def write_file(path: Path, form: FileForm, arrays: np.ndarray, labels: np.ndarray) -> tuple[float, Chunks]:
    """Returns the seconds until the file is closed and on the disk, and its chunks. Labels are never compressed."""
    library = load_library(form.library)
    filters = library.filters(form.codec, form.level, shuffle=arrays.itemsize > 1)
    start = time.perf_counter()
    with library.create(path, form.attributes) as file:
        raw = library.add_group(file, "raw")
        if form.layout == "single_array":
            rows = form.chunk_rows
            wanted = (min(rows, len(arrays)), *arrays.shape[1:]) if isinstance(rows, int) else None
            node = library.add_array(raw, "input", arrays, filters, wanted)
            library.add_array(raw, "output", labels, None, None)
        else:
            inputs, outputs = library.add_group(raw, "input"), library.add_group(raw, "output")
            array_name, label_name = NODE_NAMES[form.layout]
            for number, array in enumerate(arrays):
                node = _add_sample(library, inputs, array_name.format(number), array, filters)
                _add_sample(library, outputs, label_name.format(number), labels[number, ...], None)
        chunks = library.chunks(node)
    with path.open("rb+") as written:
        os.fsync(written.fileno())
    return time.perf_counter() - start, chunks


def _write(path: Path, form: FileForm, data: Path) -> Iterator[tuple[float, Chunks]]:
    yield write_file(path, form, np.load(data / "arrays.npy"), np.load(data / "labels.npy"))


def _fork_writers(library: str) -> Iterator[Outcome]:
    with suppress(Exception):  # Each writer then fails in the same way, and reports it.
        load_library(library)
    while True:
        call, timeout_s = instruction()
        with quick_process(call, timeout_s=timeout_s) as process:
            outcome = Outcome(list(process), process.status)
        yield outcome


class Writers(ExitStack):
    """Gives each file a process of its own. Importing a library takes longer than a small file, so it is done once."""

    def __init__(self) -> None:
        super().__init__()
        self._hosts: dict[str, FreshProcess] = {}

    def run(self, library: str, call: Call, timeout_s: float) -> Outcome:
        if library not in self._hosts:
            self._hosts[library] = self.enter_context(FreshProcess(partial(_fork_writers, library), timeout_s=math.inf))
        host = self._hosts[library]
        host.instruct((call, timeout_s))
        return next(iter(host), None) or Outcome([], self._hosts.pop(library).status)


def write_layout(form: FileForm, data: Path, out: Path, writers: Writers) -> Notes:
    path = out / FILE_NAME
    arrays, labels = (np.load(data / name, mmap_mode="r") for name in ("arrays.npy", "labels.npy"))
    nodes = 0 if form.layout == "single_array" else len(arrays)
    require_free_space(out, arrays.nbytes + labels.nbytes + NODE_BYTES * nodes, f"the file {form.name}")
    contents = Contents(
        form.layout,
        form.codec,
        form.level,
        form.chunk_rows,
        len(arrays),
        list(arrays.shape[1:]),
        arrays.dtype.name,
        labels[0].nbytes,
        **read_json(data / "data.json"),
    )
    timeout_s = 120 + arrays.nbytes / 2e5 + nodes / 50
    outcome = writers.run(form.library, partial(_write, path, form, data), timeout_s)
    if outcome.status == "ok":
        ((write_s, chunks),) = outcome.values
        replace(contents, write_s=write_s, chunks=chunks, file_bytes=path.stat().st_size).save(out)
    else:
        path.unlink(missing_ok=True)
        replace(contents, status=f"not written: {outcome.status}").save(out)
    return Notes(failed=outcome.status != "ok")
