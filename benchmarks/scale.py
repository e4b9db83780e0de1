"""Audit and export of 10,000 and 100,000 small synthetic images: python benchmarks/scale.py"""

import io
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import numpy as np
import psutil
from goals import MISSED, command, report, run_workflow
from PIL import Image

from feedbench.measuring.usage import tree_memory_bytes

EXPORT = {"store": "hdf5_packed", "encoding": "jpeg-256-90"}


def make_images(folder: Path, count: int) -> str:
    file = io.BytesIO()
    Image.fromarray(np.random.default_rng(0).integers(0, 256, (32, 32, 3), np.uint8)).save(file, "JPEG")
    for number in range(count):
        path = folder / f"class{number % 100:02d}" / f"{number}.jpg"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(file.getvalue() + b"%d" % number)  # Bytes after the picture keep it from being a duplicate.
    return str(folder)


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


def main() -> int:
    with tempfile.TemporaryDirectory(dir=".") as name:
        root, seconds = Path(name).absolute(), []
        for count in (10_000, 100_000):
            folder, images = root / f"work-{count}", make_images(root / f"images-{count}", count)
            took, peak = seconds_and_memory(folder, images)
            seconds.append(took)
            print(f"{count:,} images: {took:.0f} s in {len(list(folder.glob('results/cache/*/*/done.json')))} tasks")
            report(f"Peak memory in GB at {count:,}", peak / 1e9, high=1.5)
        report("Time for ten times the images", seconds[1] / seconds[0], high=12)
        idle = run_workflow(folder, "audit", "export", images=images, export=EXPORT)
        report("Seconds with nothing to do at 100,000", idle, high=10)
    return len(MISSED) > 0


if __name__ == "__main__":
    sys.exit(main())
