"""The seeded sample that the benchmarks use. It does not wait for the audit.

A sample task holds `sample.parquet` (listing rows in a shuffled order, with `width`, `height` and `correction`) and
`sample.json`. For Parquet it also holds `sample.arrow`, the sample as Hugging Face's `datasets` would cache it. For a
source in a bucket it holds `downloaded/`, a file for each picture, which the benchmarks read in the source's place.
"""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import asdict, dataclass, field, replace
from itertools import islice
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa

from feedbench.digests import digest
from feedbench.errors import UserError
from feedbench.files import read_json, write_json
from feedbench.loading.pictures.decoder import Picture
from feedbench.loading.pictures.formats import BrokenImageError
from feedbench.notes import Notes
from feedbench.preparing.listing import read_listing, read_summary
from feedbench.preparing.sources import SOURCES
from feedbench.preparing.sources.pictures import map_pictures
from feedbench.preparing.sources.protocol import Entry, Source, entries_of, open_reader
from feedbench.preparing.sources.targets import box_cells
from feedbench.units import counted

ARROW_FILE, _DOWNLOADED = "sample.arrow", "downloaded"
_RUN, _MEASURED_PICTURES = 64, 16
_ARROW_SCHEMA = pa.schema([("image", pa.struct([("bytes", pa.binary()), ("path", pa.string())]))])
_Described = tuple[Entry, tuple[int, ...], str, dict[str, np.ndarray]]


@dataclass(frozen=True)
class SampleSettings:
    source: Source
    seed: int
    count: int
    bytes: int
    """The sample ends at whichever of `count` and `bytes` it reaches first."""


@dataclass(frozen=True)
class SampleFacts:
    source: Source
    classes: list[str]
    count: int
    bytes: int
    whole_count: int
    """The selected images of all splits, which an export would hold."""
    whole_bytes: int
    box_classes: list[str] = field(default_factory=list)


def read_sample(folder: Path) -> tuple[pd.DataFrame, SampleFacts]:
    facts = read_json(folder / "sample.json")
    source = Source(**facts["source"])
    if source.remote:
        downloaded = str(folder.absolute() / _DOWNLOADED)
        source = replace(source, kind="folder", path=downloaded, root=None, copy="", storage_options={})
    source = replace(source, copy=str(folder)) if SOURCES[source.kind].row_groups else source
    return pd.read_parquet(folder / "sample.parquet"), SampleFacts(**{**facts, "source": source})


def without_rejected(rows: pd.DataFrame, filtered: Path | None) -> pd.DataFrame:
    return rows if filtered is None else rows[~rows["index"].isin(np.load(filtered / "not_selected.npy"))]


def spread_over_classes(rows: pd.DataFrame, random: np.random.Generator) -> pd.DataFrame:
    """Orders rows so that any first part holds as many classes as it can, and is otherwise in proportion."""
    rows = rows.iloc[random.permutation(len(rows))]
    classes = rows.groupby("class_id")["class_id"]
    return rows.iloc[np.argsort((classes.cumcount() / classes.transform("size")).to_numpy(), kind="stable")]


def in_runs(rows: pd.DataFrame, random: np.random.Generator) -> pd.DataFrame:
    """Orders rows as runs of neighbours, so that a stock reader that streams can be timed on any first part."""
    runs = np.arange(len(rows)) // _RUN
    firsts = spread_over_classes(rows.iloc[::_RUN].assign(run=runs[::_RUN]), random)
    return rows.iloc[np.argsort(np.argsort(firsts["run"].to_numpy())[runs], kind="stable")]


def _download_of(out: Path, path: str) -> Path:
    """An object's name need not be one that a disk allows."""
    return out / _DOWNLOADED / digest(path, 24)


def _as_downloaded(sample: pd.DataFrame, out: Path) -> pd.DataFrame:
    files = [_download_of(out, path) for path in sample["path"].tolist()]
    locators, stats = [file.name.encode().hex() for file in files], [file.stat() for file in files]
    return sample.assign(locator=locators, size=[each.st_size for each in stats], mtime_ns=0)


def _decoded(
    settings: SampleSettings, rows: pd.DataFrame, threads: int, out: Path
) -> Iterator[_Described | BrokenImageError]:
    """Asks for about one sample's worth of rows at a time, since a reader may read ahead to all that it is given."""

    def described(entry: Entry, picture: Picture) -> _Described:
        if settings.source.remote:
            _download_of(out, entry.path).write_bytes(picture.content)
        return entry, picture.pixels.shape, picture.correction, box_cells(picture)

    step = max(1, min(settings.count, int(settings.bytes / max(rows["size"].mean(), 1))))
    for start in range(0, len(rows), step):
        part = rows.iloc[start : start + step]
        yield from map_pictures(settings.source, part, described, threads)


def typical_side(source: Source, listing: Path) -> int:
    """The median longer side of a few pictures, or 0 if none of them decodes."""
    rows, sides = read_listing(listing), []
    with suppress(UserError):  # The audit reports it.
        spread = rows.iloc[:: -(-len(rows) // _MEASURED_PICTURES)]
        sides = list(map_pictures(source, spread, lambda _, picture: max(picture.pixels.shape[:2])))
    return int(np.median([side for side in sides if isinstance(side, int)] or [0]))


def _write_arrow(source: Source, rows: pd.DataFrame, path: Path) -> None:
    with open_reader(source, rows) as read, pa.ipc.new_stream(str(path), _ARROW_SCHEMA) as writer:
        entries = entries_of(rows)
        while images := [{"bytes": read(entry), "path": None} for entry in islice(entries, _RUN)]:
            writer.write_table(pa.table([images], schema=_ARROW_SCHEMA))


def draw_sample(settings: SampleSettings, listing: Path, filtered: Path | None, out: Path, threads: int) -> Notes:
    source, summary = settings.source, read_summary(listing)
    selected = without_rejected(read_listing(listing), filtered)
    random = np.random.default_rng(settings.seed)
    order = in_runs if SOURCES[source.kind].streams else spread_over_classes
    waiting = order(selected[selected["split"] == summary.splits[0]], random)
    if waiting.empty:
        raise UserError(f"{source.path}: the filter leaves no image to benchmark; see the keys under `filter`.")

    if source.remote:
        (out / _DOWNLOADED).mkdir(exist_ok=True)
    kept, sizes, corrections, boxes, used_bytes, tried = [], [], [], [], 0, 0
    for result in _decoded(settings, waiting, threads, out):
        tried += 1
        if isinstance(result, BrokenImageError):
            continue
        entry, shape, correction, cells = result
        boxes.append(cells)
        kept.append(tried - 1)
        sizes.append(shape[:2])
        corrections.append(correction)
        used_bytes += entry.size
        if len(kept) >= settings.count or used_bytes >= settings.bytes:
            break
    if not kept:
        raise UserError(f"{source.path}: none of the selected images can be decoded; the `audit` target lists why.")

    heights, widths = zip(*sizes, strict=True)
    sample = waiting.iloc[kept].assign(width=widths, height=heights, correction=corrections)
    sample = sample.join(pd.DataFrame(boxes, sample.index))
    sample = sample.iloc[random.permutation(len(kept))]
    sample = _as_downloaded(sample, out) if source.remote else sample
    sample.to_parquet(out / "sample.parquet", index=False)
    if SOURCES[source.kind].row_groups and not source.remote:
        _write_arrow(source, sample, out / ARROW_FILE)
    whole_count = round(len(selected) * len(kept) / tried)
    whole_bytes = int(selected["size"].clip(lower=0).sum())
    facts = SampleFacts(source, summary.classes, len(kept), used_bytes, whole_count, whole_bytes, summary.box_classes)
    write_json(out / "sample.json", asdict(facts))
    notes = Notes()
    if source.remote:
        notes.warn(
            f"The loaders, the baseline among them, are timed on a downloaded sample of {source.path}, a file for each "
            "picture on the local disk. tables/bucket.csv times reading from the bucket itself."
        )
    if made := [each for each in corrections if each]:
        notes.warn(
            f'Pillow\'s plain convert("RGB"), which ImageFolder uses, gives another picture than ours for '
            f"{counted(len(made), 'sampled image')} ({', '.join(dict.fromkeys(made))}). The manifest's column "
            "`correction` names them."
        )
    return notes
