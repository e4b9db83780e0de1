"""The checkpoint that settles the export's form and folder, and adds a task for each shard.

It writes `export.json`, and the rows of each shard as `<shard>.parquet`.
"""

import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from feedbench.digests import digest, readable
from feedbench.errors import UserError
from feedbench.files import files_under, read_json, require_free_space, write_json
from feedbench.loading.encoding_names import parse_encoding
from feedbench.loading.stores import STORES
from feedbench.loading.stores.dataset import DATASET_VERSION
from feedbench.preparing.encoding.sample_parts import estimated_bytes
from feedbench.preparing.listing import Summary, read_listing, read_summary, rows_digest
from feedbench.preparing.sample import without_rejected
from feedbench.preparing.sources.protocol import UNLABELLED, Entry
from feedbench.studies.advice.recommendation import pick
from feedbench.studies.loaders.ranking import within_limits
from feedbench.studies.loaders.trial import SOURCE
from feedbench.tables.results import read_table
from feedbench.units import counted, format_bytes, format_seconds
from feedbench.workflow.generated import Job
from feedbench.workflow.planning.dataset import LONG_SECONDS, decoding_seconds
from feedbench.workflow.planning.export import SHARD
from feedbench.workflow.tasks import Cost

_SHARD_BYTES = 2e9


def _form(job: Job) -> dict[Any, Any]:
    """The store and the encoding, and what was measured of them."""
    named = {key: job.settings[key] for key in ("store", "encoding") if job.settings[key]}
    if len(named) == 2:
        return named
    answer = read_json(job.input("recommendation") / "recommendation.json")
    if not named:
        if not answer["best_converted"]:
            raise UserError(f"nothing to export. {answer['sentences'][0]} Or set export.store and export.encoding.")
        if answer["decision"] == "keep":
            job.warn("The advice is to keep what you have. The export is the best of the converted forms.")
        return dict(answer["best_converted"])
    ranking, rows = (read_table(job.input("loaders") / f"{name}.csv") for name in ("ranking", "loaders"))
    ((key, value),) = named.items()
    matching = within_limits(ranking[(ranking[key] == value) & (ranking["store"] != SOURCE)], **job.settings["limits"])
    if matching.empty:
        raise UserError(f"config key export.{key}: no measured {value} is within the limits; name store and encoding.")
    return dict(pick(matching, rows) or matching.iloc[0].to_dict())


def _shards(rows: pd.DataFrame, splits: list[str], most: int, seed: int) -> Iterator[tuple[str, str, pd.DataFrame]]:
    """The split, the name and the rows of each. The first of `splits` is the one to train on."""
    taken = set[str]()
    for number, split in enumerate(splits):
        own = rows[rows["split"] == split]
        stem = readable(split or ("unsplit" if len(splits) > 1 else "train"))
        stem = f"{stem}-{number}" if stem.lower() in taken else stem
        taken.add(stem.lower())
        if number == 0:
            # A stream mixes only nearby samples, so the classes must be mixed on disk.
            own = own.iloc[np.random.default_rng(seed).permutation(len(own))]
        count = -(-len(own) // most)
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


def choose_export(job: Job) -> None:
    settings, form = job.settings, _form(job)
    store, encoding = form["store"], parse_encoding(form["encoding"])
    columns = ["width", "height", "status", "correction"]
    manifest = pd.read_parquet(job.input("manifest") / "manifest.parquet", columns=columns)
    rows = read_listing(job.input("listing"), ["index", *Entry._fields]).join(manifest)
    rows = without_rejected(rows[rows.pop("status") == "kept"], job.optional_input("filter"))
    summary = read_summary(job.input("listing"))
    if not (rows["split"] == summary.splits[0]).any():
        raise UserError(f"{settings['source']['path']}: the audit and the filter leave no image to train on.")
    for gap in _gaps(rows, summary, int((manifest["status"] != "kept").sum())):
        job.warn(gap)
    guess = estimated_bytes(rows, encoding)
    del rows["correction"]
    most = min(settings["shard_samples"], max(1, int(_SHARD_BYTES * len(rows) / guess)))
    recipe = {
        "store": store,
        "encoding": encoding.name,
        "classes": summary.classes,
        "options": settings["options"][store],
        "seed": settings["seed"],
    }
    identity = digest([DATASET_VERSION, recipe, most, settings["source"]["options"], rows_digest(rows)], 8)
    folder = Path(settings["parent"], f"{settings['name']}-{store}-{encoding.name}-{identity}")

    size, present = form.get("whole_bytes") or guess, sum(file.stat().st_size for file in files_under(folder))
    if not (folder / "feedbench.json").exists():
        # A shard is encoded and then packed, and FFCV's one file is packed from all its parts at the end.
        spare = size if STORES[store].one_file else min(size, 2 * _SHARD_BYTES)
        require_free_space(folder, size + spare - present, "the export", "export.dir")
        if (seconds := 1.5 * decoding_seconds(len(rows), rows["size"].sum())) > LONG_SECONDS:
            time = format_seconds(seconds / job.site.cores)
            print(
                f"Estimate: the export takes about {time} on {job.site.cores} cores, and {format_bytes(size)}.",
                file=sys.stderr,
            )

    tasks, splits, planner = [], dict[str, list[str]](), job.planner()
    for split, name, own in _shards(rows, summary.splits, most, settings["seed"]):
        own.to_parquet(job.out / f"{name}.parquet", index=False)
        splits.setdefault(split, []).append(name)
        cost = Cost(
            2e9 + 12 * settings["source"]["max_pixels"], 20 + 2 * decoding_seconds(len(own), own["size"].sum()), 4
        )
        shard = {"folder": str(folder), "split": split, "name": name}
        tasks.append(planner.add(SHARD, name, shard, cost=cost, unkeyed={"choice": job.task.out}))
    job.spawn("shards", tasks)
    measured = {key: form[key] for key in ("engine", "workers", "batch_size") if key in form}
    loader = settings["loader"] | measured | ({"cores": job.site.cores} if measured else {})
    export = {"folder": str(folder), "source": settings["source"], "splits": splits, "loader": loader}
    write_json(job.out / "export.json", recipe | export)
