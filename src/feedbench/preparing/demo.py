"""The demo: seeded cuts from the freely licensed photographs that scikit-image ships, and synthetic annotations."""

import operator
import os
import shutil
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pandas as pd
from PIL import Image

from feedbench.errors import UserError
from feedbench.files import files_under
from feedbench.tables.results import write_table

# Public domain (NASA, SpaceX) or CC0, by scikit-image's own notes.
_PHOTOGRAPHS = {
    "astronaut": "astronaut.png",
    "cat": "chelsea.png",
    "coffee": "coffee.png",
    "galaxies": "hubble_deep_field.jpg",
    "grass": "grass.png",
    "rocket": "rocket.jpg",
}
_SIZES = {(500, 375): 0.5, (500, 333): 0.2, (375, 500): 0.15, (320, 240): 0.07, (800, 600): 0.06, (1280, 960): 0.02}
_WORKERS = 12


@dataclass(frozen=True)
class DemoSettings:
    seed: int
    per_class: int


def _cut(photograph: Image.Image, file: Path, random: np.random.Generator) -> Callable[[], None]:
    """Draws at once, and returns the work, which any thread may do."""
    width, height = list(_SIZES)[random.choice(len(_SIZES), p=list(_SIZES.values()))]
    scale = min(photograph.width / width, photograph.height / height) * random.uniform(0.5, 0.95)
    left, top = random.uniform(0, [photograph.width - width * scale, photograph.height - height * scale])
    # Grain gives the files the size, and so the decoding cost, of real photographs.
    grain = random.integers(-9, 10, (height, width), np.int16)
    direction, tint = random.choice([1, -1]), random.integers(-20, 21, 3, np.int16)

    def write() -> None:
        box = (left, top, left + width * scale, top + height * scale)
        bands = photograph.resize((width, height), Image.Resampling.BILINEAR, box).split()
        shifted = (np.asarray(band)[:, ::direction] + (grain + own) for band, own in zip(bands, tint, strict=True))
        picture = Image.merge("RGB", [Image.fromarray(band.clip(0, 255).astype(np.uint8)) for band in shifted])
        picture.save(file, quality=94, subsampling=0)

    return write


def _annotations(paths: list[str], random: np.random.Generator) -> pd.DataFrame:
    worker = random.integers(_WORKERS, size=len(paths))
    careless = worker == 0  # This one clicks on everything, and fast.
    time_ms = random.lognormal(np.where(careless, 3.3, 6.1 + 0.05 * worker), 0.6).round().astype(int)
    return pd.DataFrame(
        {
            "path": paths,
            "selected": (careless | (random.random(len(paths)) < 0.88)).astype(int),
            "estimateTime": np.where(random.random(len(paths)) < 0.03, -1, time_ms),
            "worker_id": [f"synthetic-{number:02d}" for number in worker],
            "assignment_id": [f"synthetic-{number:02d}-{place // 200}" for place, number in enumerate(worker)],
        }
    )


def make_demo(settings: DemoSettings, out: Path) -> None:
    package = find_spec("skimage")
    if package is None or package.origin is None:
        raise UserError("the demo needs scikit-image; install it, or give your own images with --config images=DIR.")
    random, images = np.random.default_rng(settings.seed), out / "images"
    for label, file in _PHOTOGRAPHS.items():
        (images / label).mkdir(parents=True)
        photograph = Image.open(Path(package.origin).parent / "data" / file).convert("RGB")
        names = (f"{label}_{number:03d}.jpg" for number in range(settings.per_class))
        with ThreadPoolExecutor(4) as pool:
            list(pool.map(operator.call, (_cut(photograph, images / label / name, random) for name in names)))
    (images / "cat/truncated.jpg").write_bytes((images / "cat/cat_000.jpg").read_bytes()[:9000])
    (images / "coffee/empty.jpg").touch()
    (images / "rocket/error_page.jpg").write_text("<html>404 Not Found</html>")
    shutil.copy(images / "cat/cat_001.jpg", images / "grass/copy_of_a_cat.jpg")
    files = files_under(images)
    for image in files:
        # The listing covers modification times, and a rebuilt demo is the same data.
        os.utime(image, (1_700_000_000, 1_700_000_000))
    write_table(_annotations([str(image.relative_to(images)) for image in files], random), out / "annotations.csv")
