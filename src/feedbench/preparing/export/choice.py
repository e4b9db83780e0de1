"""The checkpoint that settles the export's folder, and divides its rows into shards.

It writes `export.json`, and the rows of each shard as `<shard>.parquet`, and the columns of each split.
"""

from collections.abc import Iterator
from dataclasses import asdict
from pathlib import Path
from typing import Any

import pandas as pd

from feedbench.buckets import Url
from feedbench.digests import digest, readable
from feedbench.errors import UserError
from feedbench.loading.encoding_names import parse_encoding
from feedbench.loading.engines import engine_kind
from feedbench.loading.folders.numbering import UNLABELLED
from feedbench.loading.pictures.decoder import TURNED
from feedbench.loading.stores import STORES
from feedbench.loading.stores.dataset import LOADER_VERSION
from feedbench.notes import Notes
from feedbench.preparing.encoding.sample_parts import estimated_bytes
from feedbench.preparing.export.columns import write_columns
from feedbench.preparing.export.earlier import shifted_labels
from feedbench.preparing.export.folders import Wanted, claim_folder, claim_prefix
from feedbench.preparing.export.settings import Choice, ChosenShard, ExportForm, ExportSettings, LoaderDefaults
from feedbench.preparing.export.spec import ExportSpec
from feedbench.preparing.listing import Summary, read_kept, read_listing, read_summary, rows_digest
from feedbench.preparing.sample import without_rejected
from feedbench.preparing.sources.order import mixed_order
from feedbench.preparing.sources.protocol import COLUMNS, Source
from feedbench.preparing.sources.targets import MASK_COLUMNS
from feedbench.settings import as_plain
from feedbench.units import counted

_SHARD_BYTES, _USUAL_SIZE = 2e9, 224
_AUDITED = ["width", "height", "status", "format", "correction", "checksum"]
_PICTURES_VERSION = 2
"""Raise it when the same files would be stored otherwise, so that no earlier export is taken for the new one."""
_NOT_IN_THE_SHARDS = ("path", "max_pixels", "keep", "copy", "storage_options", "masks", "mask_colours", "boxes")


def _shards(
    source: Source, rows: pd.DataFrame, splits: list[str], most: int, seed: int
) -> Iterator[tuple[str, str, pd.DataFrame]]:
    """The split, the name and the rows of each. The first of `splits` is the one to train on."""
    taken = set[str]()
    for number, split in enumerate(splits):
        own = rows[rows["split"] == split]
        stem = readable(split or ("unsplit" if len(splits) > 1 else "train"))
        stem = f"{stem}-{number}" if stem.lower() in taken else stem
        taken.add(stem.lower())
        count = -(-len(own) // most)
        if number == 0:
            # A stream mixes only nearby samples, so the classes must be mixed on disk.
            own = own.iloc[mixed_order(source, own, seed, count)]
        for part in range(count):
            yield stem, f"{stem}-{part:05d}", own.iloc[part * len(own) // count : (part + 1) * len(own) // count]


def _gaps(rows: pd.DataFrame, summary: Summary, quarantined: int) -> Iterator[str]:
    """What a user who trains on these rows would not expect of them."""
    if quarantined:
        yield f"The export leaves out {counted(quarantined, 'quarantined image')}; the `audit` target lists why."
    present = set(rows["split"].unique())
    if lost := [split for split in summary.splits if split not in present]:
        yield f"The export has no split {', '.join(lost)}: the audit and the filter leave no image there."
    if unlabelled := int((rows.loc[rows["split"] == summary.splits[0], "class_id"] == UNLABELLED).sum()):
        yield (
            f"The export's training split has {counted(unlabelled, 'image')} without a class, labelled {UNLABELLED}. "
            f"Give the loss ignore_index={UNLABELLED}."
        )


def _enlarging(rows: pd.DataFrame, loader: dict[str, Any]) -> str:
    side = int(rows[["width", "height"]].max(axis=1).median())
    if loader.get("size") != _USUAL_SIZE or 2 * side > _USUAL_SIZE:
        return ""
    return (
        f"The pictures are about {side} pixels across, and the loader enlarges them to {_USUAL_SIZE}. To keep them "
        f"small, give it size={side}, or set loaders.size to {side}."
    )


def _loader_settings(defaults: LoaderDefaults) -> tuple[dict[str, Any], dict[str, Any]]:
    """For loader.json, and for the call of `open_loader`."""
    stored = as_plain(defaults)
    stored = stored.pop("recipe_options") | stored
    arguments = {key: stored.pop(key) for key in ("transform", "recipe") if ":" in stored.get(key, "")}
    if any("transform" in view for view in stored.get("views", [])):
        arguments["views"] = stored["views"]
        stored["views"] = [{key: view[key] for key in view if key != "transform"} for view in stored["views"]]
    return {"format_version": LOADER_VERSION, **stored}, arguments


def choose_export(
    settings: ExportSettings,
    form: ExportForm,
    listing: Path,
    manifest: Path,
    filtered: Path | None,
    out: Path,
    cores: int,
) -> tuple[Choice, Notes]:
    store, encoding = form.store, parse_encoding(form.encoding)
    has_masks, has_boxes = bool(settings.source.masks), bool(settings.source.boxes)
    audited = pd.read_parquet(
        manifest / "manifest.parquet",
        columns=_AUDITED + ["mask_checksum"] * has_masks + ["boxes", "box_labels"] * has_boxes,
    )
    rows = read_listing(listing, ["index", *COLUMNS, *MASK_COLUMNS * has_masks]).join(audited)
    rows = without_rejected(rows[rows.pop("status") == "kept"], filtered)
    summary = read_summary(listing)
    if not (rows["split"] == summary.splits[0]).any():
        raise UserError(f"{settings.source.path}: the audit and the filter leave no image to train on.")
    notes = Notes(warnings=list(_gaps(rows, summary, int((audited["status"] != "kept").sum()))))
    guess = estimated_bytes(rows, encoding)
    most = min(settings.shard_samples, max(1, int(_SHARD_BYTES * len(rows) / guess)))
    content: dict[str, Any] = {
        "store": store,
        "encoding": encoding.name,
        "classes": summary.classes,
        "options": settings.options[store],
        "seed": settings.seed,
    }
    content |= {"has_targets": True, "box_classes": summary.box_classes} if has_masks or has_boxes else {}
    reading = {key: value for key, value in as_plain(settings.source).items() if key not in _NOT_IN_THE_SHARDS}
    # The rows have each file's checksum, since two datasets may agree in all their names, sizes and times.
    checksums = rows_digest(rows.drop(columns=["mtime_ns", *MASK_COLUMNS * has_masks]))
    identity = digest([_PICTURES_VERSION, as_plain(content), most, reading, summary.splits[0], checksums], 8)
    pictures = f"{store}-{encoding.name}-{identity}"

    shards, splits, stored = [], dict[str, list[str]](), dict[str, list[pd.DataFrame]]()
    for split, name, own in _shards(settings.source, rows, summary.splits, most, settings.seed):
        own.to_parquet(out / f"{name}.parquet", index=False)
        splits.setdefault(split, []).append(name)
        stored.setdefault(split, []).append(own[["index", "width", "height"]])
        shards.append(ChosenShard(split, name, len(own), int(own["size"].sum())))
    columns = write_columns({split: pd.concat(parts) for split, parts in stored.items()}, read_kept(listing), out)

    loader, arguments = _loader_settings(settings.loader)
    arguments |= {"fields": settings.source.moved} if settings.source.moved else {}
    loader |= {**asdict(form.tuning), "cores": cores} if form.tuning else {}
    turned = encoding.keeps_files and ((rows["format"] == "JPEG") & (rows["correction"] == TURNED)).any()
    if turned and "engine" in loader and not engine_kind(loader["engine"]).renders:
        notes.warn(f"The {loader.pop('engine')} engine cannot turn photographs, so open_loader will use another.")
    loader["manifest_rows"] = summary.count
    loader |= {"kept": digest(asdict(columns))} if columns.kept else {}
    size = form.whole_bytes or guess
    # A shard is encoded and then packed, and FFCV's one file is packed from all its parts at the end.
    wanted = Wanted(pictures, loader, size, size if STORES[store].one_file else min(size, 2 * _SHARD_BYTES))
    parent = Url(settings.url, settings.storage_options) if settings.url else settings.parent
    if isinstance(parent, Url):
        claimed = claim_prefix(settings, parent, wanted, notes)
        arguments |= {"storage_options": settings.storage_options} if settings.storage_options else {}
    else:
        claimed = claim_folder(settings, wanted, notes)
    shifted = shifted_labels(parent, settings.parent, settings.name, summary.classes)
    content["cautions"] = [each for each in (_enlarging(rows, loader), shifted) if each]
    content |= {"pictures": pictures, "columns": columns, "arguments": arguments, "upload": claimed.upload}
    ExportSpec(**content, folder=claimed.folder, source=settings.source, splits=splits).write(out)
    requests = 2 * (len(rows) if STORES[store].file_per_sample else 0) + 6 * (
        len(splits) if STORES[store].one_file else len(shards)
    )
    return Choice(claimed.folder, shards, size, claimed.finished, requests), notes
