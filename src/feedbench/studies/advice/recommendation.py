"""Chooses a loader within the user's limits, and says so in three sentences."""

import math
from collections.abc import Mapping
from dataclasses import asdict
from pathlib import Path
from typing import Any

import pandas as pd

from feedbench.files import write_json
from feedbench.loading.encoding_names import parse_encoding
from feedbench.notes import Notes
from feedbench.studies.advice.demand import Demand, demand_of
from feedbench.studies.advice.settings import Node, RecommendSettings
from feedbench.studies.advice.supply import supply_of
from feedbench.studies.loaders.ranking import is_tied, simplest, within_limits
from feedbench.studies.loaders.settings import Limits
from feedbench.studies.loaders.trial import SOURCE
from feedbench.tables.results import read_table
from feedbench.units import counted, format_bytes, format_seconds

RECOMMENDATION_VERSION = 1
_SAME_UTILISATION = 0.01
# Noisy rounds tie candidates that are far apart, and size or simplicity is not worth that risk.
_CLOSE_SHARE = 0.85
RankingRow = Mapping[Any, Any]
_KEYS = (
    *("store", "encoding", "engine", "workers", "batch_size", "samples_per_s", "speedup", "page_cache"),
    *("whole_bytes", "whole_convert_s", "peak_memory_bytes", "psnr_min", "pixel_share", "shuffle_quality"),
)


def pick(candidates: pd.DataFrame, rows: pd.DataFrame) -> RankingRow | None:
    """The smallest and simplest of the confirmed candidates that are tied with the fastest."""
    confirmed = candidates[(candidates["stage"] == "confirm") & (candidates["store"] != SOURCE)]
    ranked = confirmed.to_dict("records")
    least = _CLOSE_SHARE * confirmed["samples_per_s"].max()
    tied = [is_tied(rows, each, ranked[0]) and each["samples_per_s"] >= least for each in ranked]
    # Noise makes ties, and must not cost a gain that another candidate has shown.
    gaining = confirmed[tied & (confirmed["speedup_low"] > 1).to_numpy()] if ranked else confirmed
    return simplest(gaining if len(gaining) else confirmed[tied]).to_dict() if ranked else None


def _plain(value: Any) -> Any:
    """JSON has no NaN or infinity. A lossless encoding's PSNR is therefore null."""
    if isinstance(value, float):
        return None if not math.isfinite(value) else int(value) if value.is_integer() else value
    return value


def _described(candidate: RankingRow | None) -> dict[str, Any]:
    known = candidate or {}
    interval = [known["speedup_low"], known["speedup_high"]] if known.get("speedup_low", 0) > 0 else None
    return {key: _plain(known.get(key)) for key in _KEYS} | {"speedup_interval": interval}


def _binding_limit(ranking: pd.DataFrame, disk_budget: float | None, min_psnr: float | None) -> tuple[str | None, str]:
    converted = ranking[ranking["store"] != SOURCE]
    good = within_limits(converted, None, min_psnr)
    if within_limits(converted, disk_budget, min_psnr).shape[0] or converted.empty:
        return None, "no converted candidate could be confirmed; see the status column of tables/loaders.csv"
    if good.empty:
        return "min_psnr", f"min_psnr binds, as the best candidate keeps {converted['psnr_min'].max():.1f} dB"
    least = format_bytes(good["whole_bytes"].min())
    if converted["whole_bytes"].min() > (disk_budget or 0):
        return "disk_budget", f"disk_budget binds, as the smallest candidate that is good enough takes {least}"
    return "disk_budget and min_psnr", f"disk_budget and min_psnr bind together, as {min_psnr:g} dB takes {least}"


def _form(candidate: RankingRow) -> str:
    return f"{candidate['store']} in {candidate['encoding']} with the {candidate['engine']} engine"


def _rate(candidate: RankingRow) -> str:
    text = f"{candidate['samples_per_s']:,.0f} samples/s" + " from a cold cache" * (candidate["page_cache"] == "cold")
    if candidate["speedup_low"] > 0 and candidate["store"] != SOURCE:
        low, high = candidate["speedup_low"], candidate["speedup_high"]
        text += f", {candidate['speedup']:.1f} times the baseline ({low:.1f} to {high:.1f})"
    return text


def _setting(candidate: RankingRow) -> str:
    return f"{counted(int(candidate['workers']), 'worker')} and batches of {candidate['batch_size']:.0f}"


def _loss(candidate: RankingRow) -> str:
    encoding, lost = parse_encoding(candidate["encoding"]), 1 - candidate["pixel_share"]
    if encoding.keeps_pixels:
        return "keeps the original pixels"
    if lost < 0.005:
        pixels = f"the resolution of pictures above {encoding.side} pixels"
    else:
        pixels = f"{'over 99%' if lost > 0.99 else format(lost, '.0%')} of a median picture's pixels"
    detail = f" and some detail to JPEG ({candidate['psnr_min']:.0f} dB at worst)"
    return f"gives up {pixels}" + detail * math.isfinite(candidate["psnr_min"])


def _price(
    choice: RankingRow, faithful: RankingRow | None, baseline: RankingRow | None, disk_budget: float | None
) -> str:
    cost = (
        f"It takes about {format_bytes(choice['whole_bytes'])} and {format_seconds(choice['whole_convert_s'])} of one "
        f"core to convert, and {_loss(choice)}"
    )
    if parse_encoding(choice["encoding"]).keeps_pixels:
        return f"{cost}."
    if faithful is None:
        return f"{cost}; no candidate that keeps the original pixels was confirmed."
    if baseline and not faithful["speedup_low"] > 1:
        return f"{cost}; to keep the original pixels, keep what you have, since no such form has a confirmed gain."
    over = f", whose {format_bytes(faithful['whole_bytes'])} exceed disk_budget"
    over *= bool(faithful["whole_bytes"] > (disk_budget or math.inf))
    return f"{cost}; to keep the original pixels, use {_form(faithful)}{over}, at {_rate(faithful)}."


def _fed(candidate: RankingRow, demand: Demand, node: Node) -> float:
    """The share of the time that a full node's accelerators would work."""
    python_s = node.python_share / demand.samples_per_s
    rate = supply_of(candidate).rate(node.cores or candidate["cores"], node.accelerators, python_s)
    return min(1.0, rate / demand.samples_per_s)


def _feeding(candidate: RankingRow, baseline: RankingRow | None, demand: Demand, node: Node) -> str:
    """It speaks of the loader alone. The network is the forecast's matter."""
    cores, measured = int(node.cores or candidate["cores"]), int(candidate["cores"])
    before = f", against {_fed(baseline, demand, node):.0%} today" if baseline and baseline is not candidate else ""
    scaled = f", assuming that the rates scale up from the {counted(measured, 'core')} measured"
    scaled += " and the disk keeps pace" * (candidate["page_cache"] == "cold")
    return (
        f"With {counted(cores, 'core')} for {counted(node.accelerators, 'accelerator')} at "
        f"{demand.samples_per_s:,.0f} samples/s{' each' * (node.accelerators > 1)} ({demand.source}; "
        f"{demand.basis}), the loader allows {_fed(candidate, demand, node):.0%} utilisation{before}"
        f"{scaled * (cores > measured)}."
    )


def decide(ranking: pd.DataFrame, rows: pd.DataFrame, demand: Demand, node: Node, limits: Limits) -> dict[str, Any]:
    baseline: RankingRow | None = next(iter(ranking[ranking["store"] == SOURCE].to_dict("records")), None)
    allowed = within_limits(ranking, limits.disk_budget, limits.min_psnr)
    # A loader that is faster alone can be slower beside a training loop, or on more cores.
    least = _fed(baseline, demand, node) - _SAME_UTILISATION if baseline else 0.0
    feeding = allowed.loc[[_fed(each, demand, node) >= least for each in allowed.to_dict("records")]]
    best = pick(feeding, rows) or pick(allowed, rows)
    keeping = ranking.loc[[parse_encoding(name).keeps_pixels for name in ranking["encoding"]]]
    faithful = pick(within_limits(keeping, limits.disk_budget, limits.min_psnr), rows) or pick(keeping, rows)
    binding, choice, decision = None, baseline, "keep"
    if best is None:
        binding, why = _binding_limit(ranking, limits.disk_budget, limits.min_psnr)
        decision = "none"
        first = f"Nothing meets the limits: {why}." if binding else f"There is no recommendation: {why}."
        second = f"For now, keep what you have, at {_rate(baseline)}." if baseline else "The baseline failed too."
    elif baseline and demand.own and _fed(baseline, demand, node) >= 1:
        first = (
            f"Keep what you have: it gave {_rate(baseline)} on {counted(int(baseline['cores']), 'core')} with "
            f"{_setting(baseline)}, and is forecast to keep up with your demand."
        )
        lead = "If the demand grows," if best["speedup_low"] > 1 else "Without a confirmed gain,"
        second = f"{lead} {_form(best)} reaches {_rate(best)}, and {_loss(best)}."
    elif baseline and not (best["speedup_low"] > 1 and _fed(best, demand, node) >= least):
        why = "no gain in utilisation is forecast" if best["speedup_low"] > 1 else "no gain over that is confirmed"
        first = f"Keep what you have: it gives {_rate(baseline)} with {_setting(baseline)}, and {why}."
        second = f"The best alternative, {_form(best)}, reached {_rate(best)}, and {_loss(best)}."
    else:
        choice, decision = best, "convert"
        first = f"Use {_form(best)}, {_setting(best)}: {_rate(best)}."
        second = _price(best, faithful, baseline, limits.disk_budget)
    third = [_feeding(choice, baseline, demand, node)] if choice else []
    return {
        "format_version": RECOMMENDATION_VERSION,
        "decision": decision,
        **_described(choice),
        "sentences": [first, second, *third],
        "binding_limit": binding,
        "best_converted": _described(best) if best else None,
        "keeps_pixels": _described(faithful) if faithful else None,
        "baseline": _described(baseline) if baseline else None,
        "demand": asdict(demand),
    }


def recommend_loader(settings: RecommendSettings, loaders: Path, training: Path | None, out: Path) -> Notes:
    ranking, rows = (read_table(loaders / f"{name}.csv") for name in ("ranking", "loaders"))
    demand = demand_of(settings, training)
    answer = decide(ranking, rows, demand, settings.node, settings.limits)
    write_json(out / "recommendation.json", answer | asdict(settings.context))
    notes = Notes(findings=answer["sentences"])
    if demand.on_cpu:
        notes.warn("The demand comes from training on the CPU. An accelerator will want more: set advice.demand.")
    return notes
