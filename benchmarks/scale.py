"""Audit and export of small synthetic images from each form of source: python benchmarks/scale.py [COUNT [FORM ...]]

It runs on COUNT images, 10,000 by default, and on ten times as many.
"""

import io
import subprocess
import sys
import tempfile
import time
import zipfile
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import numpy as np
import psutil
import pyarrow as pa
import pyarrow.parquet as pq
from goals import MISSED, command, report, run_workflow, tree_memory_bytes
from PIL import Image
from webdataset import TarWriter

EXPORT = {"store": "hdf5_packed", "encoding": "jpeg-256-90"}
SHARD_SAMPLES = 10_000
Sample = tuple[str, int, bytes]
"""The path without its suffix, the label and the file."""


def make_samples(count: int) -> Iterator[Sample]:
    """In the order of their classes. They all differ, so no format gains from repetition."""
    random = np.random.default_rng(0)
    for number in range(count):
        label, file = 100 * number // count, io.BytesIO()
        Image.fromarray(random.integers(0, 256, (32, 32, 3), np.uint8)).save(file, "JPEG")
        yield f"class{label:02d}/{number}", label, file.getvalue()


def shards_of(samples: list[Sample], folder: Path, suffix: str) -> Iterator[tuple[Path, list[Sample]]]:
    folder.mkdir()
    for start in range(0, len(samples), SHARD_SAMPLES):
        yield folder / f"train-{start // SHARD_SAMPLES:05d}{suffix}", samples[start : start + SHARD_SAMPLES]


def write_folder(samples: list[Sample], folder: Path) -> Path:
    for name, _, content in samples:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / f"{name}.jpg").write_bytes(content)
    return folder


def write_parquet(samples: list[Sample], folder: Path) -> Path:
    for path, own in shards_of(samples, folder, ".parquet"):
        rows = [{"image": {"bytes": content, "path": f"{name}.jpg"}, "label": label} for name, label, content in own]
        pq.write_table(pa.Table.from_pylist(rows), path, row_group_size=100)
    return folder


def write_webdataset(samples: list[Sample], folder: Path) -> Path:
    for path, own in shards_of(samples, folder, ".tar"):
        with path.open("wb") as file, TarWriter(file) as writer:
            for name, label, content in own:
                writer.write({"__key__": name, "jpg": content, "cls": label})
    return folder


def write_zip(samples: list[Sample], stem: Path) -> Path:
    with zipfile.ZipFile(stem.with_suffix(".zip"), "w", zipfile.ZIP_DEFLATED) as archive:
        for name, _, content in samples:
            archive.writestr(f"{name}.jpg", content)
    return stem.with_suffix(".zip")


def write_compressed_tar(samples: list[Sample], stem: Path) -> Path:
    with stem.with_suffix(".tgz").open("wb") as file, TarWriter(file, compress=True, mtime=0) as writer:
        for name, _, content in samples:
            writer.write({"__key__": name, "jpg": content})
    return stem.with_suffix(".tgz")


FORMS = {
    "folder": write_folder,
    "parquet": write_parquet,
    "webdataset": write_webdataset,
    "zip": write_zip,
    "tgz": write_compressed_tar,
}


def seconds_and_memory(folder: Path, images: str) -> tuple[float, int]:
    """The memory is that of all the run's processes together."""
    started, peak = time.perf_counter(), 0
    arguments = command(folder, "audit", "export", images=images, export=EXPORT)
    with subprocess.Popen(arguments, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as run:
        while run.poll() is None:
            with suppress(psutil.Error):
                peak = max(peak, tree_memory_bytes(run.pid))
            time.sleep(0.2)
    if run.returncode:
        sys.exit(f"failed: {' '.join(arguments)}")
    return time.perf_counter() - started, peak


def main(least: str = "10000", *forms: str) -> int:
    counts, seconds = (int(least), 10 * int(least)), {}
    with tempfile.TemporaryDirectory(dir=".") as name:
        root, samples = Path(name).absolute(), {count: list(make_samples(count)) for count in counts}
        for form in dict.fromkeys(("folder", *(forms or FORMS))):
            for count in counts:
                folder, images = root / f"work-{form}-{count}", FORMS[form](samples[count], root / f"{form}-{count}")
                seconds[form, count], peak = seconds_and_memory(folder, str(images))
                print(f"{form}, {count:,} images: {seconds[form, count]:.1f} s")
                report(f"{form}: peak memory in GB at {count:,}", peak / 1e9, high=1.5)
                if form != "folder":
                    ratio = seconds[form, count] / seconds["folder", count]
                    report(f"{form}: time against the folder at {count:,}", ratio, high=1.5)
            report(f"{form}: time for ten times the images", seconds[form, count] / seconds[form, counts[0]], high=12)
            idle = run_workflow(folder, "audit", "export", images=str(images), export=EXPORT)
            report(f"{form}: seconds with nothing to do at {count:,}", idle, high=10)
    return len(MISSED) > 0


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
