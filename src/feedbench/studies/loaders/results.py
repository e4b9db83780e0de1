"""Writes the loader study's tables, its warnings and its ranked table."""

import math
import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

import pandas as pd

from feedbench.files import read_json
from feedbench.fitting.loaders import fit_batch_time, fit_worker_scaling, held_out_error
from feedbench.notes import Notes
from feedbench.preparing.encoding.settings import StoreTableSettings
from feedbench.preparing.encoding.store_table import list_stores
from feedbench.studies.loaders.cautions import busy_machine, cautions
from feedbench.studies.loaders.decisions import QUIET_SHARE, by_setting, worker_cap
from feedbench.studies.loaders.own_augmentation import augment_share_of, with_augmentation
from feedbench.studies.loaders.own_recipe import recipe_facts
from feedbench.studies.loaders.ranking import rank, rates_by
from feedbench.studies.loaders.runs import MEASURED
from feedbench.studies.loaders.settings import BUSY, TableSettings
from feedbench.studies.loaders.trial import CANDIDATE, OWN_FILES, SOURCE, Row, label
from feedbench.tables.results import read_table, write_table
from feedbench.units import format_bytes

_SETTING = ["stage", *CANDIDATE, "workers", "batch_size", "page_cache", "repeat"]
_COLUMNS = [
    *_SETTING,
    *("samples_per_s", "batches_per_s", "first_batch_s", "cpu_s_per_sample", "peak_memory_bytes", "status"),
    *("shuffle_quality", "samples", "seconds", "memory_kind", "jpeg_decoder", "free_cores", "baseline_samples_per_s"),
    *("machine", "cpu", "cores", "file_system", "mount", "versions", "format_version", "batch_times_s"),
    *("ffcv_pinned_bytes", "gil_share", "index_share"),
]
_WHOLE_NUMBERS = ("workers", "batch_size", "repeat", "peak_memory_bytes", "samples", "cores", "format_version")
_FITS = [
    *CANDIDATE,
    *("page_cache", "model", "workers", "batch_size", "points", "time_per_sample_s", "time_fixed_s"),
    *("samples_per_s_per_worker", "max_samples_per_s", "saturation_workers", "cv_error"),
]
_STEPS = ["read_s", "decode_s", "transform_s"]
_OWN = ["augment_s", "augment_share", "own_workers", "own_batch_size"]
_LIMITS = ["decode_limit_samples_per_s", "disk_limit_samples_per_s"]


def read_measured(folders: Sequence[Path], more: Sequence[Row] = ()) -> tuple[pd.DataFrame, list[Row]]:
    """The rows and the profiles."""
    files = [read_json(folder / MEASURED) for folder in dict.fromkeys(folders)]
    rows = pd.DataFrame([*(row for file in files for row in file["rows"]), *more], columns=_COLUMNS)
    return rows, [profile for file in files for profile in file["profiles"]]


def sizes_of(measured: Sequence[Path], stores: Path, sample: Path) -> pd.DataFrame:
    """The rows of stores.csv, and the same for the combinations that were packed only as finalists."""
    table = read_table(stores / "stores.csv")
    listed = {*((store, "original") for store in OWN_FILES), *zip(table["store"], table["encoding"], strict=True)}
    trials = [each["trial"] for folder in measured for each in read_json(folder / MEASURED)["trials"]]
    if not (later := [trial for trial in trials if (trial["store"], trial["encoding"]) not in listed]):
        return table
    parts = dict.fromkeys(Path(part) for trial in later for part in trial["references"])
    packs = dict.fromkeys(Path(trial["data"]).parent for trial in later)
    with tempfile.TemporaryDirectory() as folder:
        list_stores(StoreTableSettings([], False), sample, list(parts), list(packs), Path(folder))
        return pd.concat([table, read_table(Path(folder, "stores.csv"))], ignore_index=True)


def ranking_of(rows: pd.DataFrame, sizes: pd.DataFrame, sample: Path, memory_bytes: int) -> pd.DataFrame:
    return rank(rows, sizes, read_json(sample / "sample.json")["whole_bytes"], memory_bytes)


def _longest_line(points: pd.DataFrame, along: str, fixed: str) -> pd.DataFrame:
    """The points at that value of `fixed` which has the most of them, and then the highest rate."""
    lines = [line for _, line in points.groupby(fixed)]
    return max(lines, key=lambda line: (len(line), line["samples_per_s"].max())).sort_values(along)


def fit_rows(rows: pd.DataFrame) -> Iterator[Row]:
    tuned = rows[(rows["stage"] == "tune") & (rows["status"] == "ok")]
    for key, own in tuned.groupby([*CANDIDATE, "page_cache"], sort=False):
        names = dict(zip([*CANDIDATE, "page_cache"], key, strict=True))
        points = rates_by(own, ["workers", "batch_size"])
        line = _longest_line(points, "batch_size", "workers")
        if len(line) > 1:
            sizes = line["batch_size"].to_numpy(float)
            seconds = sizes / line["samples_per_s"].to_numpy()
            time = fit_batch_time(sizes, seconds)
            yield names | {
                "model": "batch_time",
                "workers": line["workers"].iloc[0],
                "points": len(line),
                "time_per_sample_s": time.per_sample_s,
                "time_fixed_s": time.fixed_s,
                "cv_error": held_out_error(fit_batch_time, sizes, seconds),
            }
        line = _longest_line(points, "workers", "batch_size")
        line = line[line["workers"] > 0]
        if len(line) > 1:
            workers, rates = line["workers"].to_numpy(float), line["samples_per_s"].to_numpy()
            scaling = fit_worker_scaling(workers, rates)
            cores = own["cores"].iloc[0]
            # A bend well before the cores are used up may be noise, unless the turns showed a cap.
            capped = worker_cap(by_setting(own.to_dict("records")), cores)
            reached = math.isfinite(scaling.ceiling) and (capped or scaling.saturation_workers >= QUIET_SHARE * cores)
            yield names | {
                "model": "worker_scaling",
                "batch_size": line["batch_size"].iloc[0],
                "points": len(line),
                "samples_per_s_per_worker": scaling.per_worker,
                "max_samples_per_s": scaling.ceiling if reached else math.nan,
                "saturation_workers": scaling.saturation_workers if reached and len(line) > 2 else math.nan,
                "cv_error": held_out_error(fit_worker_scaling, workers, rates),
            }


def bottlenecks(ranking: pd.DataFrame, profiles: list[Row]) -> pd.DataFrame:
    figures = [*_STEPS, *_LIMITS, *_OWN]
    table = ranking[[*CANDIDATE, "stage", "samples_per_s", "cpu_s_per_sample"]].merge(
        pd.DataFrame(profiles, columns=[*CANDIDATE, *figures]).astype(dict.fromkeys(figures, float))
    )
    # The steps were timed at another moment, perhaps a slower one, so they may only share out the row's time.
    total, steps = table["cpu_s_per_sample"].astype(float), table[_STEPS].sum(axis=1, skipna=False)
    scaled = [*_STEPS, "augment_s"]
    table[scaled] = table[scaled].mul((total / steps).clip(upper=1), axis=0)
    table["augment_share"] = table["augment_share"].fillna(table["augment_s"] / total)
    return table.assign(hand_over_s=(total - steps).clip(lower=0))


def _ranked_lines(ranking: pd.DataFrame) -> str:
    shown = ranking[ranking["stage"] == "confirm"]
    lines = [("candidate", "workers", "batch", "cache", "samples/s", "batches/s", "speed-up (95%)", "shuffle", "disk")]
    each: Any
    for each in (shown if len(shown) else ranking.head(8)).itertuples():
        interval = f" ({each.speedup_low:.1f}-{each.speedup_high:.1f})" if each.speedup_low > 0 else ""
        lines.append(
            (
                label(each.store, each.encoding, each.engine) + (" *" if each.tied_with_best else ""),
                f"{each.workers:.0f}",
                f"{each.batch_size:.0f}",
                each.page_cache,
                f"{each.samples_per_s:,.0f}",
                f"{each.batches_per_s:.1f} ± {each.batches_per_s_sd:.1f}".removesuffix(" ± nan"),
                f"{each.speedup:.1f}x{interval}" if each.speedup > 0 and each.store != SOURCE else "",
                f"{each.shuffle_quality:.2f}",
                format_bytes(each.whole_bytes),
            )
        )
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    text = [
        "  ".join(
            cell.rjust(width) if place else cell.ljust(width)
            for place, (cell, width) in enumerate(zip(line, widths, strict=True))
        )
        for line in lines
    ]
    return "\n".join([*text, f"* The fastest, or tied with it. tables/ranking.csv has all {len(ranking)} candidates."])


def tabulate_loaders(
    settings: TableSettings, measured: Sequence[Path], stores: Path, sample: Path, recipe: Path | None, out: Path
) -> Notes:
    rows, profiles = read_measured(measured, [asdict(each) for each in settings.missing])
    ranking = ranking_of(rows, sizes_of(measured, stores, sample), sample, settings.memory_bytes)
    steps, work = bottlenecks(ranking, profiles), settings.work | {"demo": settings.demo}
    if facts := recipe_facts(recipe):
        work |= {"size": facts.size, "recipe": work["recipe"] or facts.baseline}
    elif not work["transform"] and (ranking["store"] == SOURCE).any() and (share := augment_share_of(profiles)) >= 0:
        ranking = with_augmentation(ranking, share)

    times = rows.loc[rows["status"] == "ok", [*_SETTING, "batch_times_s"]].explode("batch_times_s")
    times = times.assign(batch=times.groupby(level=0).cumcount(), seconds=times.pop("batch_times_s").astype(float))
    write_table(times.astype(dict.fromkeys(_WHOLE_NUMBERS[:3], "Int64")), out / "batch_times.parquet")
    rows = rows.drop(columns="batch_times_s").astype(dict.fromkeys(_WHOLE_NUMBERS, "Int64"))
    write_table(rows.assign(**work), out / "loaders.csv")
    whole = dict.fromkeys(("workers", "batch_size"), "Int64")
    write_table(ranking.astype(whole | {"cores": "Int64"}).assign(**work), out / "ranking.csv")
    write_table(pd.DataFrame(fit_rows(rows), columns=_FITS).astype(whole), out / "loader_fits.csv")
    write_table(steps, out / "bottlenecks.csv")

    if busy_machine(ranking):
        (out / BUSY).touch()
    notes = Notes(warnings=list(cautions(rows, ranking, settings.page_cache)))
    if ranking.empty:
        notes.fail("No loader could be measured; tables/loaders.csv says why.")
    else:
        notes.say(_ranked_lines(ranking))
    return notes
