"""The stages that write the index lists. Only the second one waits for the audit."""

from pathlib import Path

import numpy as np
import pandas as pd

from feedbench.errors import UserError
from feedbench.notes import Notes
from feedbench.preparing.annotations import matching
from feedbench.preparing.annotations.records import Records
from feedbench.preparing.annotations.rules import (
    KEPT,
    RULES,
    count_by_class,
    judge_records,
    judge_samples,
    unannotated_splits,
)
from feedbench.preparing.annotations.settings import FilterSettings, SelectionSettings
from feedbench.preparing.listing import read_listing, read_summary
from feedbench.tables.results import read_table, write_table
from feedbench.tables.user_columns import quoted
from feedbench.units import counted


def _match(settings: FilterSettings, records: Records, folder: Path | None, notes: Notes) -> matching.Matched:
    source, origin = settings.source, settings.path
    if folder is None or source is None:
        matching.refuse_contrary_indices(records, origin)
        if settings.kind == "table" and records.names is None and "index" not in records.rows:
            notes.warn(f"{origin} has no column path or index, so each row is the next image; see filter.columns.")
        return matching.in_their_own_order(records)
    summary = read_summary(folder)
    if records.names is not None and summary.has_paths:
        listing = read_listing(folder, [*matching.LISTING_COLUMNS, "path", "locator"])
        return matching.by_name(records, origin, source, listing, of_xml_files=settings.kind != "table")
    listing = read_listing(folder, matching.LISTING_COLUMNS)
    if "index" in records.rows:
        matching.refuse_contrary_indices(records, origin)
        return matching.by_index(records, origin, listing)
    if records.names is not None:
        raise UserError(
            f"{origin}: its records name images by path, and {source.path} keeps no paths; give the images as a "
            "folder, or a table of annotations with a column index."
        )
    return matching.by_position(records, origin, source, listing, summary.splits)


def filter_samples(
    settings: FilterSettings, records: Path, listing: Path | None, workers: Path | None, out: Path
) -> Notes:
    loaded, config, notes = Records.load(records), settings.rules, Notes()
    matched, flagged = _match(settings, loaded, listing, notes), []
    if workers:
        table = read_table(workers / "workers.csv", ["worker_id"])
        flagged = table.loc[table["flagged"].astype(bool), "worker_id"].tolist()
    verdicts = judge_samples(matched, judge_records(loaded.rows, config, flagged), config)
    classes = count_by_class(matched.samples, verdicts)
    np.save(out / "not_selected.npy", np.flatnonzero(verdicts != KEPT).astype(np.int64))
    write_table(classes, out / "filter.csv")
    write_table(matched.unused, out / "unused_annotations.csv")

    removed = ", ".join(f"{classes[rule].sum():,} {rule.replace('_', ' ')}" for rule in RULES if classes[rule].any())
    kept = classes["kept"].sum()
    notes.say(
        f"The filter keeps {kept:,} of {counted(len(verdicts), 'sample')} ({kept / len(verdicts):.1%})"
        + (f"; removed: {removed}." if removed else ".")
    )
    for warning in (*matched.warnings, *_warnings(matched, classes)):
        notes.warn(warning)
    if unknown := sorted(set(config.exclude_workers).difference(loaded.rows["worker"].cat.categories)):
        notes.warn(
            f"filter.exclude_workers names {', '.join(map(quoted, unknown[:5]))}, and no record has that worker. "
            "YAML changes an identifier that looks like a number unless it has quotes."
        )
    return notes


def _warnings(matched: matching.Matched, classes: pd.DataFrame) -> list[str]:
    warnings, unused, see = [], matched.unused, "see tables/unused_annotations.csv."
    if len(strays := unused[unused["records"] > 0]):
        count = counted(strays["records"].sum(), "record matches", "records match")
        warnings.append(f"{count} no image, such as {quoted(strays['name'].iloc[0])}; {see}")
    if len(broken := unused[unused["records"] == 0]):
        count, first = counted(len(broken), "XML file gives", "XML files give"), broken.iloc[0]
        warnings.append(f"{count} no record, such as {first['name']} ({first['reason']}); {see}")
    if splits := unannotated_splits(matched):
        warnings.append(f"No record is about an image of {' or '.join(splits)}, so the filter removes nothing there.")
    share = classes["kept"] / classes["samples"]
    if len(losing := classes.loc[share[share < 0.5].sort_values(kind="stable").index]):
        named = [
            f"{'/'.join(str(part) for part in (row.split, row.label) if part != '') or 'the dataset'} keeps "
            f"{row.kept:,} of {row.samples:,}"
            for row in losing.head(3).itertuples()
        ]
        count = counted(len(losing), "class loses most of its", "classes lose most of their")
        warnings.append(f"{count} samples to the filter ({', '.join(named)}); see tables/filter.csv.")
    return warnings


def list_selected(
    settings: SelectionSettings, filtered: Path, manifest: Path | None, records: Path | None, out: Path
) -> Notes:
    """The samples are those of the audit's `manifest` or, where there are no images, those of the `records`."""
    if manifest:
        samples = pd.read_parquet(manifest / "manifest.parquet", columns=["path", "status", "split", "split_index"])
        passing, paths = (samples["status"] == "kept").to_numpy(copy=True), samples["path"]
    else:
        assert records
        loaded = Records.load(records)
        matched = matching.in_their_own_order(loaded)
        passing, paths = np.ones(len(matched.samples), bool), matching.names_of_samples(loaded, matched)
    usable, notes = np.count_nonzero(passing), Notes()
    passing[np.load(filtered / "not_selected.npy")] = False
    np.save(out / "selected.npy", np.flatnonzero(passing).astype(np.int64))
    if settings.has_paths:
        lines = paths[passing].str.replace("\n", "\\n").tolist()
        (out / "selected.txt").write_text("".join(f"{line}\n" for line in lines), encoding="utf-8")
    for split in settings.splits:
        own = samples.loc[passing & (samples["split"] == split).to_numpy(), "split_index"]
        np.save(out / f"selected_{split}.npy", own.to_numpy(np.int64))
    if usable < len(passing):
        notes.say(f"selected.npy lists the {counted(int(passing.sum()), 'sample')} that also pass the audit.")
    return notes
