"""Photographs with an EXIF rotation beside the same ones upright: python benchmarks/turned.py IMAGES [FOLDER]

It cuts each picture to a size that cannot be turned without loss, or to one that can, and also enlarges some to 12
megapixels. FOLDER keeps the exports for another run.
"""

import sys
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
from engines import CORES, in_rounds, rate
from goals import MISSED, report
from PIL import Image

from feedbench.loading.encoding_names import parse_encoding
from feedbench.loading.engines.choice import make_engine
from feedbench.loading.engines.protocol import Settings
from feedbench.loading.samples.export import ExportSamples
from feedbench.loading.stores.dataset import DESCRIPTION, Description, read_description
from feedbench.preparing.encoding.parts import write_part
from feedbench.preparing.encoding.settings import WriteOptions
from feedbench.preparing.encoding.shard_writer import ShardWriter
from feedbench.preparing.sources.protocol import Source, list_entries

CASES = {"whole_blocks": (128, (496, 368)), "partial_blocks": (128, (500, 375)), "12_megapixels": (4, (4000, 3000))}
"""How many pictures, and their size as the camera stores them."""


def write_photographs(files: list[Path], size: tuple[int, int], turned: bool, folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    exif = Image.Exif()
    exif[0x0112] = 6 if turned else 1
    for number, file in enumerate(files):
        picture = Image.open(file).convert("RGB").resize(size)
        picture = picture if turned else Image.fromarray(np.rot90(np.asarray(picture), -1))
        picture.save(folder / f"{number}.jpg", quality=92, exif=exif)


def exported(files: list[Path], size: tuple[int, int], turned: bool, folder: Path) -> Path:
    """Through the export's own stages, without the workflow around them."""
    if not (folder / DESCRIPTION).exists():
        write_photographs(files, size, turned, folder / "photos")
        listing = list_entries(source := Source("folder", str(folder / "photos"), 10**8))
        rows = listing.entries.assign(index=np.arange(len(files)))
        list(write_part(source, rows, parse_encoding("tiled"), 0, folder / "part", CORES, lambda *_: None))
        writer = ShardWriter("hdf5_packed", [folder / "part"], listing.classes, WriteOptions())
        shards = [writer.write(folder, "train", "train", len(files))]
        Description("hdf5_packed", "tiled", listing.classes, {"train": shards}).write(folder)
    return folder


def main() -> int:
    files = sorted(file for file in Path(sys.argv[1]).rglob("*") if file.suffix.lower() in (".jpg", ".jpeg"))
    with tempfile.TemporaryDirectory(dir=".") as name:
        for case, (count, size) in CASES.items():
            work = Path(sys.argv[2] if sys.argv[2:] else name, case).absolute()
            exports = {way: exported(files[:count], size, way == "turned", work / way) for way in ("upright", "turned")}
            source_bytes = sum(file.stat().st_size for file in (work / "turned/photos").iterdir())
            stored_bytes = sum(shard.bytes for shard in read_description(exports["turned"]).splits["train"])
            report(f"{case}: the export's bytes over the source's", stored_bytes / source_bytes, high=1.1)
            settings = Settings(min(count, 32), CORES)
            engines = {way: make_engine("threads", ExportSamples(each), settings) for way, each in exports.items()}
            ratio = in_rounds({way: partial(rate, engine) for way, engine in engines.items()})
            report(f"{case}: the turned rate over the upright one", ratio("turned", "upright"), low=0.85)
    return len(MISSED) > 0


if __name__ == "__main__":
    sys.exit(main())
