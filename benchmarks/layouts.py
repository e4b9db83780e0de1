"""Checks the layout study's rates against a user's own loop over the same file of synthetic arrays."""

import sys
import tempfile
import time
from pathlib import Path
from statistics import median

import h5py
import numpy as np
import tables

from feedbench.studies.layouts.choices import LIBRARIES, FileForm
from feedbench.studies.layouts.existing import inspect
from feedbench.studies.layouts.passes import Reader, Trial
from feedbench.studies.layouts.writing import write_file

COUNTS = {"single_array": 5000, "node_per_sample": 400}
LOWEST, HIGHEST = 0.8, 1.25
ROUNDS = 7


def plain_rate(path: Path, form: FileForm, order: list[int]) -> float:
    with h5py.File(path) if form.library == "h5py" else tables.open_file(str(path)) as file:
        raw = file["raw"] if form.library == "h5py" else file.root.raw
        inputs, outputs = raw["input"], raw["output"]
        start = time.perf_counter()
        if form.layout == "single_array":
            for row in order:
                _ = inputs[row], outputs[row]
        elif form.library == "h5py":
            for row in order:
                _ = inputs[f"m_{row}_0"][()], outputs[f"t_{row}_0"][()]
        else:
            for row in order:
                _ = inputs[f"m_{row}_0"].read(), outputs[f"t_{row}_0"].read()
        return len(order) / (time.perf_counter() - start)


def ratio(folder: Path, form: FileForm) -> float:
    count, path = COUNTS[form.layout], folder / "file.h5"
    arrays = np.random.default_rng(0).integers(0, 256, (count, 28, 28), np.uint8)
    write_file(path, form, arrays, np.arange(count))
    np.save(folder / "labels.npy", np.arange(count))
    reader = Reader(Trial(path, form.library, inspect(path)[0], folder, ["random"], seconds=60))
    passes = ((reader.read("random"), plain_rate(path, form, reader.shuffled)) for _ in range(ROUNDS))
    return median(ours.timed_samples / ours.seconds / plain for ours, plain in passes)


def main() -> int:
    missed = False
    with tempfile.TemporaryDirectory() as folder:
        for form in (FileForm(library, layout) for library in LIBRARIES for layout in COUNTS):
            found = ratio(Path(folder), form)
            missed |= not LOWEST <= found <= HIGHEST
            print(f"{form.library} {form.layout}: {found:.2f} of a plain loop's rate (goal {LOWEST} to {HIGHEST})")
    return int(missed)


if __name__ == "__main__":
    sys.exit(main())
