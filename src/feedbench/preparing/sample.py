"""The seeded sample that the benchmarks use. It does not wait for the audit.

A sample task holds `sample.parquet` (listing rows in a shuffled order, with `width`, `height` and `correction`) and
`sample.json`.
"""

from dataclasses import asdict, dataclass
from pathlib import Path

import numpy as np
import pandas as pd

from feedbench.errors import UserError
from feedbench.files import read_json, write_json
from feedbench.notes import Notes
from feedbench.preparing.listing import read_listing, read_summary
from feedbench.preparing.sources.decoder import map_pictures
from feedbench.preparing.sources.protocol import BrokenImageError, Source
from feedbench.units import counted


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


def read_sample(folder: Path) -> tuple[pd.DataFrame, SampleFacts]:
    facts = read_json(folder / "sample.json")
    return pd.read_parquet(folder / "sample.parquet"), SampleFacts(**{**facts, "source": Source(**facts["source"])})


def without_rejected(rows: pd.DataFrame, filtered: Path | None) -> pd.DataFrame:
    return rows if filtered is None else rows[~rows["index"].isin(np.load(filtered / "not_selected.npy"))]


def spread_over_classes(rows: pd.DataFrame, random: np.random.Generator) -> pd.DataFrame:
    """Orders rows so that any first part holds as many classes as it can, and is otherwise in proportion."""
    rows = rows.iloc[random.permutation(len(rows))]
    classes = rows.groupby("class_id")["class_id"]
    return rows.iloc[np.argsort((classes.cumcount() / classes.transform("size")).to_numpy(), kind="stable")]


def draw_sample(settings: SampleSettings, listing: Path, filtered: Path | None, out: Path, threads: int) -> Notes:
    source, summary = settings.source, read_summary(listing)
    selected = without_rejected(read_listing(listing), filtered)
    random = np.random.default_rng(settings.seed)
    waiting = spread_over_classes(selected[selected["split"] == summary.splits[0]], random)
    if waiting.empty:
        raise UserError(f"{source.path}: the filter leaves no image to benchmark; see the keys under `filter`.")

    kept, sizes, corrections, used_bytes, tried = [], [], [], 0, 0
    pictures = map_pictures(source, waiting, lambda entry, it: (entry, it.pixels.shape, it.correction), threads)
    for result in pictures:
        tried += 1
        if isinstance(result, BrokenImageError):
            continue
        entry, shape, correction = result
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
    sample.iloc[random.permutation(len(kept))].to_parquet(out / "sample.parquet", index=False)
    whole_count = round(len(selected) * len(kept) / tried)
    whole_bytes = int(selected["size"].clip(lower=0).sum())
    facts = SampleFacts(source, summary.classes, len(kept), used_bytes, whole_count, whole_bytes)
    write_json(out / "sample.json", asdict(facts))
    notes = Notes()
    if made := [each for each in corrections if each]:
        notes.warn(
            f'Pillow\'s plain convert("RGB"), which ImageFolder uses, gives another picture than ours for '
            f"{counted(len(made), 'sampled image')} ({', '.join(dict.fromkeys(made))}). The manifest's column "
            "`correction` names them."
        )
    return notes
