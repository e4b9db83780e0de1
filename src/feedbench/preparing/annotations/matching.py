"""Ties each record to the samples that it is about."""

from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import pandas as pd

from feedbench.errors import UserError
from feedbench.preparing.annotations.names import Images, match_names
from feedbench.preparing.annotations.records import Records
from feedbench.preparing.sources.listed_files import root_path_of
from feedbench.preparing.sources.protocol import Source
from feedbench.tables.user_columns import quoted
from feedbench.units import counted

LISTING_COLUMNS = ["label", "class_id", "split"]


@dataclass(frozen=True)
class Matched:
    samples: pd.DataFrame
    """In index order: `split` and `label`."""
    record: np.ndarray
    sample: np.ndarray
    """Record `record[i]` is about sample `sample[i]`."""
    unused: pd.DataFrame
    """What gave no record or matched no image: `name`, `records` and `reason`."""
    warnings: list[str] = field(default_factory=list)


def _unused(names: object = (), records: object = (), reason: object = ()) -> pd.DataFrame:
    return pd.DataFrame({"name": names, "records": records, "reason": reason})


def _unused_names(records: Records, names: pd.DataFrame, unmatched: np.ndarray) -> pd.DataFrame:
    counts = np.bincount(records.rows["name"], minlength=len(names))
    table = _unused(names["name"], counts, names["problem"].mask(names["problem"] == "", "matches no image"))
    return table[unmatched | (names["problem"] != "").to_numpy()]


def refuse_contrary_indices(records: Records, origin: Path) -> None:
    """A column that only numbers the rows of a table is often named index too."""
    if records.names is None or "index" not in records.rows:
        return
    pairs = records.rows[["name", "index"]].drop_duplicates()
    for column in ("name", "index"):
        if len(twins := pairs[pairs.duplicated(column, keep=False)].sort_values(column, kind="stable")):
            first, second = (
                f"{quoted(records.names['name'].iloc[name])} has the index {index}" for name, index in twins.values[:2]
            )
            raise UserError(
                f"{origin}: {first}, and {second}; remove the index column if it only numbers the rows, or else set "
                "filter={columns: {index: NAME}} to go by it alone."
            )


def in_their_own_order(records: Records) -> Matched:
    """For annotations without images."""
    rows, names, each = records.rows, records.names, np.arange(len(records.rows))
    if names is not None and "index" not in rows:
        labels = names["name"].str.extract(r"([^/\\]*)[/\\][^/\\]*$", expand=False).fillna("")
        unused = _unused_names(records, names, np.zeros(len(names), bool))
        warning = (
            "No `images` were given, so the indices count the images that the annotations name, in their own order. "
            "For indices into a dataset, give it as `images`."
        )
        return Matched(pd.DataFrame({"split": "", "label": labels}), each, rows["name"].to_numpy(), unused, [warning])
    sample = rows["index"].to_numpy() if "index" in rows else each
    blank = pd.Categorical.from_codes(np.zeros(sample.max() + 1, np.int8), pd.Index([""]))
    return Matched(pd.DataFrame({"split": blank, "label": rows.get("label", blank)}), each, sample, _unused())


def by_name(records: Records, origin: Path, source: Source, listing: pd.DataFrame, of_xml_files: bool) -> Matched:
    names, paths = records.names, listing["path"]
    assert names is not None
    root = source.path
    if source.kind in ("table", "coco"):
        # Its paths were made relative and unique. Records name the files themselves.
        root = root_path_of(source)
        paths = listing["locator"].str.removeprefix(f"{root}/").mask(listing["locator"] == "", paths)
    files, distinct = pd.factorize(paths)
    first = listing[~paths.duplicated()]
    images = Images(root, distinct.tolist(), first["label"].tolist(), first["split"].tolist())
    found = match_names(origin, names["name"].tolist(), images, of_xml_files)
    file_of_record = found[records.rows["name"].to_numpy()]
    if (file_of_record < 0).all():
        raise UserError(
            f"{origin}: no record matches an image; the first is about {quoted(names['name'].iloc[0])}, and the first "
            f"image is {quoted(distinct[0])}. Are these the annotations of {source.path}?"
        )
    pairs = pd.DataFrame({"file": file_of_record}).reset_index(names="record")
    pairs = pairs.merge(pd.DataFrame({"file": files}).reset_index(names="sample"), on="file")
    unused = _unused_names(records, names, found < 0)
    return Matched(listing[["split", "label"]], pairs["record"].to_numpy(), pairs["sample"].to_numpy(), unused)


def by_index(records: Records, origin: Path, listing: pd.DataFrame) -> Matched:
    indices = records.rows["index"].to_numpy()
    inside = indices < len(listing)
    if not inside.any():
        raise UserError(f"{origin}: every index is past the last image's, {len(listing) - 1:,}; check `images`.")
    beyond, counts = np.unique(indices[~inside], return_counts=True)
    unused = _unused(np.char.add("index ", beyond.astype(str)), counts, "matches no image")
    warnings = []
    if beyond.tolist() == [len(listing)] and indices.min() > 0:
        warnings.append(f"The indices of {origin} seem to count from 1. They are read as counting from 0.")
    return Matched(listing[["split", "label"]], np.flatnonzero(inside), indices[inside], unused, warnings)


def by_position(records: Records, origin: Path, source: Source, listing: pd.DataFrame, splits: list[str]) -> Matched:
    """Only when there are as many records as images, in all or in one split, and any labels agree."""
    rows = records.rows
    parts = {"all": np.arange(len(listing))}
    parts |= {split: np.flatnonzero(listing["split"] == split) for split in splits if len(splits) > 1}
    fitting = [indices for indices in parts.values() if len(indices) == len(rows)]
    if not fitting:
        sizes = "".join(f", {len(parts[split]):,} in {split}" for split in splits if len(splits) > 1)
        raise UserError(
            f"{origin}: {counted(len(rows), 'record')} cannot be matched by position with the "
            f"{counted(len(listing), 'image')} of {source.path}{sizes}; give a table with a column path or index."
        )
    if "label" in rows and str(origin) != source.path:
        labels, class_ids = rows["label"].to_numpy().clip(min=-1), listing["class_id"].to_numpy()
        agreeing = [indices for indices in fitting if (class_ids[indices] == labels).all()]
        if not agreeing:
            record = int((class_ids[fitting[0]] != labels).argmax())
            image = listing.iloc[fitting[0][record]]
            raise UserError(
                f"{origin}, sample {record}: its label is {labels[record]}, but that image of {source.path} has the "
                f"class {image['class_id']} ({quoted(image['label'])}), so their orders differ; give the FFCV file as "
                "`images`, or annotations with paths."
            )
        fitting = agreeing
    if len(fitting) > 1:
        first, second = (listing["split"].iloc[indices[0]] for indices in fitting[:2])
        raise UserError(
            f"{origin}: by position, its {counted(len(rows), 'record')} could be about {first} or {second}; give only "
            "that split as `images`, or a table with a column path or index."
        )
    unchecked = "label" not in rows and str(origin) != source.path
    warnings = [f"{origin} has no paths or indices, so its records are taken to be in the images' order."] * unchecked
    return Matched(listing[["split", "label"]], np.arange(len(rows)), fitting[0], _unused(), warnings)


def names_of_samples(records: Records, matched: Matched) -> pd.Series:
    """For annotations without images: what the records call each sample, or ""."""
    if records.names is None:
        return pd.Series([], dtype=str)
    rows = np.full(len(matched.samples), -1)
    rows[matched.sample] = records.rows["name"].to_numpy()
    return records.names["name"].reindex(rows, fill_value="").reset_index(drop=True)
