"""The stage that writes recommendation.json: the ladder, the rung to take within the user's limits, and why."""

import math
from collections.abc import Sequence
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import pandas as pd

from feedbench.files import write_json
from feedbench.loading.encoding_names import parse_encoding
from feedbench.notes import Notes
from feedbench.preparing.in_place import opens_in_place
from feedbench.studies.advice.capacity import RankingRow, TrainingJob
from feedbench.studies.advice.cautions import doubt_of, gpu_cautions, job_cautions
from feedbench.studies.advice.demand import demand_of
from feedbench.studies.advice.ladder import TITLES, Ladder, Rung, names_of, without_in_place
from feedbench.studies.advice.pipeline import Pipeline, pipeline_of
from feedbench.studies.advice.settings import DOUBTED, Goal, RecommendSettings
from feedbench.studies.advice.wording import Quality, Wording, binding_limit
from feedbench.studies.loaders.own_recipe import recipe_facts
from feedbench.studies.loaders.settings import Limits
from feedbench.studies.loaders.trial import IN_PLACE, USER, Row
from feedbench.tables.results import read_table

RECOMMENDATION_VERSION = 1
_KEYS = (
    *("store", "encoding", "engine", "workers", "batch_size", "samples_per_s", "speedup", "page_cache"),
    *("whole_bytes", "whole_convert_s", "peak_memory_bytes", "psnr_min", "pixel_share", "shuffle_quality"),
    "bare_samples_per_s",
)
_QUALITY = ("psnr", "detail_kept", "agreement", "feature_similarity")


def _plain(value: Any) -> Any:
    """JSON has no NaN or infinity. A lossless encoding's PSNR is therefore null."""
    if isinstance(value, float):
        return None if not math.isfinite(value) else int(value) if value.is_integer() else value
    return value


def _described(candidate: RankingRow | None) -> dict[str, Any]:
    known = candidate or {}
    interval = [known["speedup_low"], known["speedup_high"]] if known.get("speedup_low", 0) > 0 else None
    return {key: _plain(known.get(key)) for key in _KEYS} | {"speedup_interval": interval}


def _option(rung: Rung, ladder: Ladder, choice: RankingRow | None, quality: Quality) -> dict[str, Any]:
    candidate, job = rung.candidate, ladder.job
    measured = {} if rung.name in ("tune", IN_PLACE) else quality.get(candidate["encoding"], {})
    return {
        "rung": rung.name,
        "title": TITLES[rung.name],
        "recommended": names_of(candidate) == (choice and names_of(choice)),
        **_described(candidate),
        "utilisation": job.utilisation(candidate),
        "feeds": job.feeds(candidate),
        "cores_needed_per_accelerator": _plain(job.cores_needed(candidate)),
        "within_limits": rung.within_limits,
        "gain_confirmed": rung.name != "tune" and candidate["speedup_low"] > 1,
        "lossless": parse_encoding(candidate["encoding"]).keeps_pixels,
        "quality": {key: _plain(measured.get(key)) for key in _QUALITY},
    }


def decide(
    ranking: pd.DataFrame,
    rows: pd.DataFrame,
    job: TrainingJob,
    limits: Limits,
    goal: Goal,
    pipeline: Pipeline,
    quality: Quality,
    checked: Sequence[Row] = (),
    remeasure: bool = True,
) -> dict[str, Any]:
    ladder = Ladder(ranking, rows, job, limits, pipeline.size, goal)
    baseline, best = ladder.baseline, ladder.best()
    copy = Ladder(without_in_place(ranking), rows, job, limits, pipeline.size, goal).best()
    own_workers = job.demand.workers if pipeline.own_workers is None else pipeline.own_workers
    wording, binding, choice = Wording(ladder, pipeline, quality, own_workers), None, baseline
    if best is None:
        binding, why = binding_limit(ranking, limits)
        decision, sentences = "none", wording.nothing(binding, why)
    elif baseline and ((will_do := ladder.baseline_will_do(best, own_workers)) or not ladder.gains(best)):
        decision, sentences = "keep", wording.keep(baseline, best, will_do)
    else:
        decision, sentences, choice = IN_PLACE if best["store"] == IN_PLACE else "convert", wording.switch(best), best
    cautions = [*job_cautions(ladder, pipeline, own_workers), *(gpu_cautions(choice, rows) if choice else ())]
    if enlarged := pipeline.enlarging():
        cautions.append(enlarged)
        sentences[-1] += f" {enlarged}"
    if doubt := doubt_of(ranking, checked, choice):
        cure = "the next run measures again" if remeasure else "`feedbench clean --timings` has it measured again"
        cautions.insert(0, f"Do not rely on this answer, since {doubt}; {cure}.")
        sentences[0] = f"{cautions[0]} {sentences[0]}"
    faithful = next((rung.candidate for rung in ladder.rungs if rung.name == "every_pixel"), None)
    return {
        "format_version": RECOMMENDATION_VERSION,
        "decision": decision,
        **_described(choice),
        "sentences": sentences,
        "covers": pipeline.covers(baseline) if baseline else None,
        "cautions": cautions,
        "reliable": not doubt,
        "binding_limit": binding,
        "best_converted": _described(copy) if copy else None,
        "keeps_pixels": _described(faithful) if faithful else None,
        "baseline": _described(baseline) if baseline else None,
        "options": [_option(rung, ladder, choice, quality) for rung in ladder.rungs],
        "goal": goal,
        "augment_share": pipeline.augment_share,
        "demand": asdict(job.demand),
        "node": asdict(job.node),
        "measured_cores": int(ranking["cores"].max()) if len(ranking) else None,
    }


def recommend_loader(
    settings: RecommendSettings,
    loaders: Path,
    quality: Path,
    check: Path,
    recipe: Path | None,
    training: Path | None,
    out: Path,
) -> Notes:
    ranking, rows, bottlenecks = (read_table(loaders / f"{name}.csv") for name in ("ranking", "loaders", "bottlenecks"))
    context, own_loader = settings.context, bool((ranking["engine"] == USER).any())
    if facts := recipe_facts(recipe):
        # Only a preset's size is not the user's own choice.
        chosen = facts.baseline or ":" in context.arguments["recipe"]
        context = replace(context, recipe=facts.steps, size=facts.size, views=facts.views)
        context = replace(context, source_side=0 if chosen else context.source_side)
        fields = {key: value for key, value in context.arguments.items() if key == "fields"}
        context = replace(context, arguments=fields) if facts.baseline else context
    pipeline = pipeline_of(context, bottlenecks, own_loader)
    losses = read_table(quality / "quality.csv")
    by_encoding = {row["encoding"]: row for row in losses[losses["pipeline"] == context.pipeline].to_dict("records")}
    job = TrainingJob(demand_of(settings, training), settings.node)
    checked: Any = read_table(check / "forecast_check.csv").to_dict("records")
    limits, goal = settings.limits, settings.goal
    answer = decide(ranking, rows, job, limits, goal, pipeline, by_encoding, checked, settings.remeasure)
    if answer["decision"] == IN_PLACE and context.folder and not opens_in_place(Path(context.folder), context.source):
        context = replace(context, folder=None)
        if "fields" in context.arguments:  # The list of files that stands in for the folder has no masks or boxes.
            ranking = without_in_place(ranking)
            answer = decide(ranking, rows, job, limits, goal, pipeline, by_encoding, checked, settings.remeasure)
    if not answer["reliable"]:
        (out / DOUBTED).touch()
    write_json(out / "recommendation.json", answer | asdict(context))
    return Notes(findings=answer["sentences"], warnings=answer["cautions"])
