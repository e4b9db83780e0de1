"""What compute, the network and the loader each allow on 1 to N accelerators."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from feedbench.files import read_json
from feedbench.notes import Notes
from feedbench.studies.advice.capacity import TARGET_UTILISATION, Ranked, RankingRow, TrainingJob, capacity_of
from feedbench.studies.advice.demand import Demand
from feedbench.studies.advice.ladder import names_of
from feedbench.studies.advice.memory import DatasetSize, node_memory_bytes
from feedbench.studies.advice.settings import ForecastSettings, Node
from feedbench.studies.bucket.settings import LINK_FILE, Link
from feedbench.studies.loaders.trial import CANDIDATE, IN_PLACE, OWN_FILES, SOURCE, Row, label
from feedbench.tables.results import read_table, write_table
from feedbench.units import counted

_COLUMNS = [
    *("role", *CANDIDATE, "accelerators", "nodes", "compute_samples_per_s", "network_samples_per_s"),
    *("loader_samples_per_s", "utilisation", "limit", "cores_per_accelerator", "cores_needed_per_accelerator"),
    *("disk_bytes", "memory_bytes", "convert_s", "compute_basis", "network_basis", "loader_basis", "size_basis"),
    "bucket_samples_per_s",
]
_CURVES = ["rung", "recommended", *CANDIDATE, "cores_per_accelerator", "utilisation", "loader_basis"]
_ROLES = {
    IN_PLACE: "in place",
    "every_pixel": "keeps pixels",
    "larger": "larger copy",
    "smaller": "smaller copy",
    "fastest": "fastest",
}
_NO_LINK = Link()


def _basis(candidate: RankingRow, cores: float) -> str:
    return "fitted" if cores <= candidate["cores"] else "assumed"


def bucket_limit(candidate: RankingRow, link: Link, count: int) -> float:
    """The samples/s that a node can fetch of a dataset of so many samples. Infinite if it lies on a disk."""
    if candidate["store"] in OWN_FILES:
        return link.source_samples_per_s or math.inf
    return (link.export_bytes_per_s or math.inf) / (candidate["whole_bytes"] / count)


def forecast_rows(
    candidate: RankingRow,
    demand: Demand,
    node: Node,
    counts: list[int],
    scaling: Mapping[int, Row],
    samples: DatasetSize,
    link: Link = _NO_LINK,
) -> Iterator[Row]:
    """`scaling` has the network's efficiency and its basis for the counts at which it is known."""
    capacity, wanted = capacity_of(candidate), demand.samples_per_s
    cores, python_s = node.cores or candidate["cores"], node.python_share / wanted
    for count in counts:
        ranks, point = min(count, node.accelerators), scaling.get(count)
        rates = {"compute": count * wanted, "loader": count * capacity.rate(cores, ranks, python_s)}
        rates |= {"network": count * wanted * point["efficiency"]} if point else {}
        if math.isfinite(fetched := bucket_limit(candidate, link, samples.whole)):
            rates["bucket"] = count * fetched / ranks
        limit = min(rates, key=rates.__getitem__)
        yield {
            **{name: candidate[name] for name in CANDIDATE},
            "accelerators": count,
            "nodes": -(-count // node.accelerators),
            **{f"{name}_samples_per_s": rate for name, rate in rates.items()},
            "utilisation": rates[limit] / rates["compute"],
            "limit": limit,
            "cores_per_accelerator": cores / ranks,
            "cores_needed_per_accelerator": capacity.cores_for(TARGET_UTILISATION * wanted, ranks, python_s),
            "disk_bytes": candidate["whole_bytes"],
            "memory_bytes": node_memory_bytes(
                candidate, TrainingJob(demand, replace(node, accelerators=ranks)), samples
            ),
            "convert_s": candidate["whole_convert_s"] / cores,
            "compute_basis": demand.basis,
            "network_basis": point["basis"] if point else "not modelled",
            "loader_basis": _basis(candidate, cores),
            "size_basis": "measured" if candidate["store"] == SOURCE else "fitted",
        }


def utilisation_curves(options: Sequence[RankingRow], ranked: Ranked, job: TrainingJob) -> pd.DataFrame:
    """What each rung allows on a full node, from a quarter of a core per accelerator to beyond what any needs."""
    candidates, ranks = [ranked[names_of(option)] for option in options], job.node.accelerators
    given = [job.cores(each) / ranks for each in candidates]
    needed = [cores for cores in map(job.cores_needed, candidates) if math.isfinite(cores)]
    least, most = min([0.25, *(cores / 2 for cores in given)]), 2 * max([2, *given, *needed])
    shares, wanted = sorted({*np.geomspace(least, most, 80).round(3).tolist(), *given}), job.demand.samples_per_s
    rows = [
        {
            **option,
            "cores_per_accelerator": share,
            "utilisation": min(1, capacity_of(candidate).rate(share * ranks, ranks, job.python_s) / wanted),
            "loader_basis": _basis(candidate, share * ranks),
        }
        for option, candidate in zip(options, candidates, strict=True)
        for share in shares
    ]
    return pd.DataFrame(rows, columns=_CURVES).assign(node_cores_per_accelerator=max(given, default=math.nan))


def unfit_network(scaling: Mapping[str, Any], demand: Demand) -> str | None:
    """Why the network study says nothing about this training job, if it does not."""
    if not (scaling["own_model"] and scaling["own_network"]):
        other = "the loopback network" if scaling["own_model"] else "the demo's model"
        return f"the network study used {other} and not yours"
    if (scaling["device"] or "").startswith("CPU") and not demand.on_cpu:
        return "your model was profiled on a CPU, and the demand is an accelerator's; give its times in network.layers"
    return None


def network_caution(scaling: Mapping[int, Row]) -> str | None:
    """The recommendation speaks only of the loader, so a network that undoes its gain must be told."""
    slow = [count for count in sorted(scaling) if scaling[count]["efficiency"] < TARGET_UTILISATION]
    if not slow:
        return None
    return (
        f"Whatever the loader, the network allows only {scaling[slow[0]]['efficiency']:.0%} utilisation on "
        f"{slow[0]:,} accelerators; see tables/forecast.csv."
    )


def bucket_cautions(rows: Sequence[Row]) -> Iterator[str]:
    """The recommendation speaks of data on the local disk, so a bucket that cannot keep up must be told."""
    slow = [row for row in rows if row["limit"] == "bucket" and row["utilisation"] < TARGET_UTILISATION]
    for names in dict.fromkeys(map(names_of, slow)):
        row = next(each for each in slow if names_of(each) == names)
        when = "the source is read from the bucket" if row["store"] == SOURCE else "shards are not in the node's cache"
        yield (
            f"While {when}, the measured bandwidth allows {label(*names)} only {row['utilisation']:.0%} utilisation "
            f"on {counted(row['accelerators'], 'accelerator')}; see tables/forecast.csv."
        )


def _scaling(network: Path | None, demand: Demand, notes: Notes) -> dict[int, Row]:
    scaling = read_json(network / "scaling.json") if network else None
    if scaling and (why := unfit_network(scaling, demand)):
        notes.warn(f"The forecast leaves out the network, since {why}.")
        return {}
    return {point["ranks"]: point for point in scaling["points"] if point["efficiency"]} if scaling else {}


def make_forecast(
    settings: ForecastSettings,
    sample: Path,
    loaders: Path,
    recommendation: Path,
    network: Path | None,
    out: Path,
    bucket: Path | None = None,
) -> Notes:
    notes, answer = Notes(), read_json(recommendation / "recommendation.json")
    ranked = {names_of(each): each for each in read_table(loaders / "ranking.csv").to_dict("records")}
    link = Link(**read_json(bucket / LINK_FILE)) if bucket else _NO_LINK
    job = TrainingJob(Demand(**answer["demand"]), settings.node)
    scaling = _scaling(network, job.demand, notes)
    if caution := network_caution(scaling):
        notes.warn(caution)
    roles = [("recommended", answer)] if answer["decision"] in (IN_PLACE, "convert") else []
    roles += [("best converted", answer["best_converted"])]
    roles += [(_ROLES[each["rung"]], each) for each in answer["options"] if each["rung"] in _ROLES]
    shown: dict[tuple[str, ...], str] = {}
    for role, each in [*roles, ("baseline", answer["baseline"])]:
        if each:
            shown.setdefault(names_of(each), role)
    samples = DatasetSize(read_json(sample / "sample.json")["whole_count"], settings.shard_samples)
    rows = [
        {"role": role, **row}
        for names, role in shown.items()
        for row in forecast_rows(ranked[names], job.demand, job.node, settings.counts, scaling, samples, link)
    ]
    notes.warnings += bucket_cautions(rows)
    table = pd.DataFrame(rows, columns=_COLUMNS).assign(demand_source=job.demand.source, demo=answer["demo"])
    write_table(table, out / "forecast.csv")
    write_table(utilisation_curves(answer["options"], ranked, job), out / "utilisation.csv")
    return notes
