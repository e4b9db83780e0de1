"""The stage that measures what each encoding costs the crops that a model is given. It trains nothing."""

import math
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing
from dataclasses import replace
from pathlib import Path
from typing import Any

import cv2
import numpy as np
import pandas as pd
import torch
from scipy.special import betaincinv, stdtrit

from feedbench.errors import UserError
from feedbench.loading.pictures.formats import BrokenImageError
from feedbench.loading.recipes.choosing import recipes_of
from feedbench.loading.recipes.views import View
from feedbench.measuring.intervals import CONFIDENCE
from feedbench.notes import Notes
from feedbench.preparing.sample import read_sample
from feedbench.preparing.sources.pictures import map_pictures
from feedbench.studies.advice.crop_pairs import Cutter, Pair, augmented_crops, pack_first
from feedbench.studies.advice.probe import Probe
from feedbench.studies.advice.settings import QualitySettings
from feedbench.studies.loaders.own_recipe import baselines_recipe, recipe_facts
from feedbench.studies.loaders.trial import SOURCE, Row
from feedbench.tables.results import write_table
from feedbench.terminal import progress
from feedbench.units import counted

_TAIL = (1 - CONFIDENCE) / 2
_SHOWN_FROM, _SHOWN_SIDE = 24, 384
_SHOWN_PLACES = (0.5, 0.75, 1.0)
"""Among the first pictures, in the order of their loss: a typical one, a worse one and the worst."""
Cutters = dict[tuple[str, str], Cutter]
"""By encoding and pipeline."""


def _mean(values: "pd.Series[float]") -> tuple[float, float, float]:
    """With the ends of Student's interval."""
    mean, half = values.mean(), stdtrit(len(values) - 1, 1 - _TAIL) * values.sem()
    return mean, mean - half, mean + half


def _share(flags: "pd.Series[float]") -> tuple[float, float, float]:
    """With the ends of Clopper and Pearson's interval, which stays honest when every crop agrees."""
    hits, misses = flags.sum(skipna=False), (1 - flags).sum(skipna=False)
    low = betaincinv(hits, misses + 1, _TAIL) if hits else 0.0
    return flags.mean(), low, betaincinv(hits + 1, misses, 1 - _TAIL) if misses else 1.0


def _decibels(squared_error: float) -> float:
    return math.inf if squared_error <= 0 else 10 * math.log10(255**2 / squared_error)


def _summary(crops: pd.DataFrame) -> Row:
    error, low, high = _mean(crops["squared_error"])
    figures: dict[str, Any] = {"psnr": map(_decibels, (error, high, low))}
    figures["detail_kept"] = np.clip(_mean(crops["detail_kept"]), 0, 1)
    if "agreement" in crops:
        figures["agreement"] = _share(crops["agreement"])
        figures["feature_similarity"] = np.clip(_mean(crops["feature_similarity"]), -1, 1)
    row = {"crops": len(crops), "psnr_min": _decibels(crops["squared_error"].max())}
    for name, values in figures.items():
        row |= dict(zip((name, f"{name}_low", f"{name}_high"), values, strict=True))
    return row


def _first_parts(parts: Sequence[Path]) -> dict[str, Path]:
    found: dict[str, Path] = {}
    for part in parts:
        if (part / "quality.npz").exists():
            with np.load(part / "quality.npz") as facts:
                found.setdefault(str(facts["encoding"]), part)
    return found


def _pairs(cutters: Cutters, sample: Path, count: int, threads: int) -> Iterator[dict[tuple[str, str], Pair]]:
    rows, facts = read_sample(sample)
    pictures = map_pictures(facts.source, rows.head(count), lambda _, picture: picture.pixels, min(threads, 2))
    for position, pixels in enumerate(progress(pictures, "quality", count)):
        if isinstance(pixels, BrokenImageError):
            raise UserError(f"{facts.source.path}: a sampled image is no longer readable ({pixels}); run again.")
        yield {key: cutter.pair(position, pixels) for key, cutter in cutters.items()}


def _shown(pairs: dict[tuple[str, str], Pair], pipeline: str) -> tuple[float, dict[str, np.ndarray]]:
    """A picture's loss in its worst encoding, and its crops. A large crop is cut down, since shrinking hides blur."""
    own = {encoding: pair for (encoding, name), pair in pairs.items() if name == pipeline}
    crops = {SOURCE: next(iter(own.values())).source} | {encoding: pair.stored for encoding, pair in own.items()}
    top, left = (max(0, side - _SHOWN_SIDE) // 2 for side in crops[SOURCE].shape[:2])
    middles = {name: crop[top : top + _SHOWN_SIDE, left : left + _SHOWN_SIDE].copy() for name, crop in crops.items()}
    return max(pair.squared_error for pair in own.values()), middles


def _finding(table: pd.DataFrame, settings: QualitySettings) -> str:
    own = table[table["pipeline"] == settings.pipeline].sort_values("detail_kept", ascending=False, kind="stable")
    kept = ", ".join(f"{row['encoding']} {row['detail_kept']:.0%}" for row in own.to_dict("records"))
    return (
        f"Fine detail kept at {settings.size} pixels, over {counted(own['crops'].iloc[0], 'crop')} of the "
        f"{settings.pipeline} pipeline: {kept}. This is no training run, and tells no accuracy."
    )


def measure_quality(
    settings: QualitySettings, sample: Path, parts: Sequence[Path], recipe: Path | None, out: Path, threads: int
) -> Notes:
    """Writes `quality.csv`, and some of the crops as `quality_crops.npz`."""
    cv2.setNumThreads(0)
    torch.set_num_threads(threads)
    if own := recipe_facts(recipe):
        settings = replace(settings, size=own.size)
    recipes = [theirs] if (theirs := baselines_recipe(recipe)) else recipes_of(settings.options)
    augmented: dict[str, np.ndarray] = {}
    facts, probe = read_sample(sample)[1], Probe(settings.probe_model) if settings.probe_model else None
    # With one filter on both sides, what differs is the encoding alone.
    interpolation = "bilinear" if settings.interpolation == "auto" else settings.interpolation
    count, cutters, crops = min(settings.count, facts.count), Cutters(), []
    shown: list[tuple[float, dict[str, np.ndarray]]] = []
    with tempfile.TemporaryDirectory(dir=out) as scratch, ExitStack() as opened:
        for encoding, part in _first_parts(parts).items():
            split = opened.enter_context(
                closing(pack_first(part, encoding, facts.classes, count, Path(scratch, encoding)))
            )
            augmented = augmented or augmented_crops(split, recipes, settings.seed)
            for pipeline in dict.fromkeys((settings.pipeline, "train", "eval")):
                view = View((settings.size, settings.size), pipeline, interpolation=interpolation, **settings.crops)
                cutters[encoding, pipeline] = Cutter(split, view, settings.seed)
        for pairs in _pairs(cutters, sample, count, threads) if cutters else ():
            found = [
                {
                    "encoding": encoding,
                    "pipeline": name,
                    "squared_error": pair.squared_error,
                    "detail_kept": pair.detail_kept,
                }
                for (encoding, name), pair in pairs.items()
            ]
            for row, (agrees, cosine) in zip(found, probe.compare(list(pairs.values())) if probe else (), strict=False):
                row |= {"agreement": agrees, "feature_similarity": cosine}
            crops += found
            shown += [_shown(pairs, settings.pipeline)] if len(shown) < _SHOWN_FROM else []

    groups = pd.DataFrame(crops).groupby(["encoding", "pipeline"], sort=False) if crops else ()
    rows = [{"encoding": key[0], "pipeline": key[1], "size": settings.size, **_summary(own)} for key, own in groups]
    table = pd.DataFrame(rows, columns=None if rows else ["encoding", "pipeline"])
    write_table(table.assign(probe_model=settings.probe_model, demo=settings.demo), out / "quality.csv")
    shown.sort(key=lambda each: each[0])
    chosen = [shown[place][1] for place in sorted({round(at * (len(shown) - 1)) for at in _SHOWN_PLACES if shown})]
    previews = {name: np.stack([each[name] for each in chosen]) for name in next(iter(chosen), ())}
    np.savez_compressed(out / "quality_crops.npz", allow_pickle=False, **previews, **augmented)
    return Notes(findings=[_finding(table, settings)] if rows else [])
