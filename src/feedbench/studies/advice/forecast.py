"""What compute, the network and the loader each allow on 1 to N accelerators, and the check of that."""

import math
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import pandas as pd

from feedbench.files import read_json
from feedbench.notes import Notes
from feedbench.studies.advice.demand import Demand
from feedbench.studies.advice.settings import ForecastSettings, Node
from feedbench.studies.advice.supply import TARGET_UTILISATION, supply_of
from feedbench.studies.loaders.trial import CANDIDATE, SOURCE, Row, label
from feedbench.tables.results import read_table, write_table

_COLUMNS = [
    *("role", *CANDIDATE, "accelerators", "nodes", "compute_samples_per_s", "network_samples_per_s"),
    *("loader_samples_per_s", "utilisation", "limit", "cores_per_accelerator", "cores_needed_per_accelerator"),
    *("disk_bytes", "memory_bytes", "convert_s", "compute_basis", "network_basis", "loader_basis", "size_basis"),
]
_CHECKED = [*CANDIDATE, "ranks", "workers", "batch_size", "predicted_utilisation", "measured_utilisation", "device"]
_TOLERANCE = 0.1


def forecast_rows(
    candidate: Mapping[Any, Any], demand: Demand, node: Node, counts: list[int], scaling: Mapping[int, Row]
) -> Iterator[Row]:
    """`scaling` has the network's efficiency and its basis for the counts at which it is known."""
    supply, wanted = supply_of(candidate), demand.samples_per_s
    cores, python_s = node.cores or candidate["cores"], node.python_share / wanted
    for count in counts:
        ranks, point = min(count, node.accelerators), scaling.get(count)
        rates = {"compute": count * wanted, "loader": count * supply.rate(cores, ranks, python_s)}
        rates |= {"network": count * wanted * point["efficiency"]} if point else {}
        limit = min(rates, key=rates.__getitem__)
        needed = supply.cores_for(TARGET_UTILISATION * wanted, ranks, python_s)
        yield {
            **{name: candidate[name] for name in CANDIDATE},
            "accelerators": count,
            "nodes": -(-count // node.accelerators),
            **{f"{name}_samples_per_s": rate for name, rate in rates.items()},
            "utilisation": rates[limit] / rates["compute"],
            "limit": limit,
            "cores_per_accelerator": cores / ranks,
            "cores_needed_per_accelerator": math.ceil(10 * needed) / 10 if math.isfinite(needed) else needed,
            "disk_bytes": candidate["whole_bytes"],
            # Each rank's loader, and the page cache that the warm rate relies on.
            "memory_bytes": round(
                ranks * candidate["peak_memory_bytes"] + candidate["whole_bytes"] * (candidate["page_cache"] == "warm")
            ),
            "convert_s": candidate["whole_convert_s"] / cores,
            "compute_basis": demand.basis,
            "network_basis": point["basis"] if point else "not modelled",
            "loader_basis": "fitted" if cores <= candidate["cores"] else "assumed",
            "size_basis": "measured" if candidate["store"] == SOURCE else "fitted",
        }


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


def _scaling(network: Path | None, demand: Demand, notes: Notes) -> dict[int, Row]:
    scaling = read_json(network / "scaling.json") if network else None
    if scaling and (why := unfit_network(scaling, demand)):
        notes.warn(f"The forecast leaves out the network, since {why}.")
        return {}
    return {point["ranks"]: point for point in scaling["points"] if point["efficiency"]} if scaling else {}


def _checked(
    check: Path, ranked: Mapping[tuple[str, ...], Mapping[Any, Any]], demand: Demand, node: Node, notes: Notes
) -> pd.DataFrame:
    rows, wanted = read_json(check / "check.json"), demand.samples_per_s
    for row in rows:
        candidate = ranked[tuple(row[name] for name in CANDIDATE)]
        rate = supply_of(candidate, warm=True).rate(row["cores"], row["ranks"], node.python_share / wanted)
        row["predicted_utilisation"] = min(rate / wanted, 1.0)
        name, measured = label(*(row[name] for name in CANDIDATE)), row.get("measured_utilisation")
        if measured is None:
            notes.warn(f"The forecast could not be checked for {name}: {row['status'].rstrip('.')}.")
        elif abs(measured - row["predicted_utilisation"]) > _TOLERANCE:
            notes.warn(
                f"The forecast gives {row['predicted_utilisation']:.0%} utilisation for {name}, but a consumer "
                f"measured {measured:.0%}; see tables/forecast_check.csv."
            )
    return pd.DataFrame(rows, columns=[*_CHECKED, "status", "machine", "cpu", "cores", "file_system", "versions"])


def make_forecast(
    settings: ForecastSettings, loaders: Path, recommendation: Path, check: Path, network: Path | None, out: Path
) -> Notes:
    notes = Notes()
    answer = read_json(recommendation / "recommendation.json")
    ranking = read_table(loaders / "ranking.csv").to_dict("records")
    ranked = {tuple(each[name] for name in CANDIDATE): each for each in ranking}
    demand = Demand(**answer["demand"])
    scaling = _scaling(network, demand, notes)
    if caution := network_caution(scaling):
        notes.warn(caution)
    converted = "recommended" if answer["decision"] == "convert" else "best converted"
    roles = {
        converted: answer["best_converted"],
        "keeps pixels": answer["keeps_pixels"],
        "baseline": answer["baseline"],
    }
    shown: dict[tuple[str, ...], str] = {}
    for role, each in roles.items():
        if each:
            shown.setdefault(tuple(each[name] for name in CANDIDATE), role)
    rows = [
        {"role": role, **row}
        for names, role in shown.items()
        for row in forecast_rows(ranked[names], demand, settings.node, settings.counts, scaling)
    ]
    table = pd.DataFrame(rows, columns=_COLUMNS).assign(demand_source=demand.source, demo=answer["demo"])
    write_table(table, out / "forecast.csv")
    write_table(_checked(check, ranked, demand, settings.node, notes), out / "forecast_check.csv")
    return notes
