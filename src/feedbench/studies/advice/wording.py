"""Says the advice in three sentences: what to do, what it costs, and what it does for the accelerators."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import pandas as pd

from feedbench.loading.encoding_names import parse_encoding
from feedbench.studies.advice.capacity import FEEDS_FROM, RankingRow, capacity_of, was_crowded_out
from feedbench.studies.advice.ladder import TITLES, Ladder, names_of
from feedbench.studies.advice.pipeline import Pipeline
from feedbench.studies.loaders.ranking import within_limits
from feedbench.studies.loaders.settings import Limits
from feedbench.studies.loaders.trial import IN_PLACE, SOURCE
from feedbench.units import counted, format_bytes, format_seconds

Quality = Mapping[str, Mapping[Any, Any]]
"""The row of quality.csv for each encoding, with the crops that were timed."""


def binding_limit(ranking: pd.DataFrame, limits: Limits) -> tuple[str | None, str]:
    """Which limit leaves no converted candidate, if one does, and why in words."""
    disk_budget, min_psnr = limits.disk_budget, limits.min_psnr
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
    form = "your own files in place" if candidate["store"] == IN_PLACE else "{store} in {encoding}".format(**candidate)
    return f"{form} with the {candidate['engine']} engine"


def _setting(candidate: RankingRow) -> str:
    return f"{counted(int(candidate['workers']), 'worker')} and batches of {candidate['batch_size']:.0f}"


def _lossless(candidate: RankingRow) -> bool:
    return parse_encoding(candidate["encoding"]).keeps_pixels


def _cores(count: float) -> str:
    return f"{count:g} core{'s' * (count != 1)} per accelerator"


@dataclass(frozen=True)
class Wording:
    ladder: Ladder
    pipeline: Pipeline
    quality: Quality
    own_workers: int | None

    def _rate(self, candidate: RankingRow) -> str:
        converted = candidate["store"] != SOURCE
        hedge = "a calculated " * self.pipeline.adds_augmentation + "at most " * self.pipeline.upper_bound
        text = f"{hedge * converted}{candidate['samples_per_s']:,.0f} samples/s"
        text += f" on {counted(int(candidate['cores']), 'core')}"
        text += " from a cold cache" * (candidate["page_cache"] == "cold")
        if candidate["speedup_low"] > 0 and converted:
            peer = "your own loader" if self.pipeline.own_loader else "the baseline"
            low, high = candidate["speedup_low"], candidate["speedup_high"]
            text += f", {candidate['speedup']:.1f} times {peer} ({low:.1f} to {high:.1f})"
        return text

    def _loss(self, candidate: RankingRow) -> str:
        encoding, lost = parse_encoding(candidate["encoding"]), 1 - candidate["pixel_share"]
        if encoding.keeps_pixels:
            return "keeps the original pixels"
        if lost < 0.005:
            pixels = f"the resolution of pictures above {encoding.side} pixels"
        else:
            pixels = f"{'over 99%' if lost > 0.99 else format(lost, '.0%')} of a median picture's pixels"
        if detail := self.quality.get(encoding.name, {}).get("detail_kept"):
            return f"gives up {pixels} (crops keep {min(detail, 1):.0%} of their fine detail; accuracy is not measured)"
        coding = f" and some detail to its coding ({candidate['psnr_min']:.0f} dB at worst)"
        return f"gives up {pixels}" + coding * math.isfinite(candidate["psnr_min"])

    def _opening(self, advice: str) -> str:
        """A demand that is only assumed is named before anything that rests on it."""
        demand = self.ladder.job.demand
        if demand.own:
            return advice[0].upper() + advice[1:]
        return f"Your demand is only assumed ({demand.source}); if it holds, {advice}"

    def nothing(self, binding: str | None, why: str) -> list[str]:
        first = f"Nothing meets the limits: {why}." if binding else f"There is no recommendation: {why}."
        if not (baseline := self.ladder.baseline):
            return [first, "The baseline failed too."]
        return [first, f"For now, keep what you have, at {self._rate(baseline)}.", self._feeding(baseline)]

    def keep(self, baseline: RankingRow, best: RankingRow, will_do: bool) -> list[str]:
        ladder, job = self.ladder, self.ladder.job
        gave = f"it gave {self._rate(baseline)} with {_setting(baseline)}"
        lead, workers = "The best alternative is", job.workers(baseline)
        if will_do and ladder.watched_fed():
            waited = 1 - (job.demand.utilisation or 0)
            first = f"Keep what you have: your job waited for data only {waited:.0%} of the time."
        elif will_do and job.utilisation(baseline) >= 1:
            first = f"Keep what you have: {gave}, and is forecast to keep up with your demand."
            if self.own_workers is not None and self.own_workers < workers:
                first = (
                    f"Keep your files, and give each rank {counted(workers, 'worker')} instead of {self.own_workers}: "
                    f"{gave.replace('it', 'your loader', 1)}, and is then forecast to keep up with your demand."
                )
        else:
            why = "no form is forecast to feed your job clearly better"
            why = why if best["speedup_low"] > 1 else "no gain over that is confirmed"
            assumed = "; your demand is only assumed" * (not job.demand.own)
            first = f"Keep what you have: {gave}, and {why}{assumed}."
        if will_do and ladder.gains(best) and (ladder.watched_fed() or job.utilisation(baseline) >= 1):
            lead = "If the demand grows, the next step is"
        second = f"{lead} {_form(best)}: {self._rate(best)}; it {self._loss(best)}."
        return [first, second, self._feeding(baseline)]

    def switch(self, choice: RankingRow) -> list[str]:
        ladder, use = self.ladder, f"use {_form(choice)}, {_setting(choice)}"
        if ladder.goal == "fastest":
            advice = f"{use}: {self._rate(choice)}."
        elif ladder.job.utilisation(choice) < 1:
            near = "as close as any" if names_of(choice) != names_of(ladder.fastest or choice) else "closest"
            limited = " within your limits" * (ladder.limits != Limits())
            advice = f"no form{limited} feeds your job; to come {near}, {use}: {self._rate(choice)}."
        else:
            advice = f"{self._reason(choice)}: {use}, for {self._rate(choice)}."
        cost = (
            f"It takes about {format_bytes(choice['whole_bytes'])} and {format_seconds(choice['whole_convert_s'])} of "
            f"one core to convert, and {self._loss(choice)}"
        )
        if choice["store"] == IN_PLACE:
            cost = (
                "It keeps the original pixels and converts nothing; the first epoch is slower, since it builds an "
                f"index of about {format_bytes(choice['whole_bytes'])}"
            )
        price = f"{cost}." if _lossless(choice) else f"{cost}; {self._every_pixel()}."
        return [self._opening(advice), price, self._feeding(choice)]

    def _reason(self, choice: RankingRow) -> str:
        ladder = self.ladder
        if ladder.baseline and not ladder.job.demand.own and ladder.job.feeds(ladder.baseline):
            return "the baseline keeps up, but do not rely on that until you have measured it"
        close = ladder.baseline and 1 <= ladder.job.headroom(ladder.baseline) < FEEDS_FROM
        lead = f"the baseline keeps up with less than {FEEDS_FROM - 1:.0%} to spare, and " * bool(close)
        if _lossless(choice):
            return lead + ("you need no copy" if choice["store"] == IN_PLACE else "you can keep every pixel")
        rung = next(rung for rung in ladder.rungs if names_of(rung.candidate) == names_of(choice))
        return f"{lead}the first option that will do is {TITLES[rung.name].lower()}"

    def _every_pixel(self) -> str:
        """What it would take to lose nothing."""
        ladder, job = self.ladder, self.ladder.job
        rung = max(
            (rung for rung in ladder.rungs if rung.name in (IN_PLACE, "every_pixel")),
            key=lambda rung: (ladder.gains(rung.candidate), rung.within_limits, job.utilisation(rung.candidate)),
            default=None,
        )
        if (not rung or not ladder.gains(rung.candidate)) and ladder.baseline:
            why = "no such form has a confirmed gain" if rung else "no such form was confirmed"
            if rung and rung.candidate["speedup_low"] > 1:
                why = "such a form is forecast to feed your job worse"
            return f"to keep the original pixels, keep what you have, since {why}"
        if not rung:
            return "no candidate that keeps the original pixels was confirmed"
        faithful, needed = rung.candidate, job.cores_needed(rung.candidate)
        over = f", whose {format_bytes(faithful['whole_bytes'])} exceed disk_budget" * (not rung.within_limits)
        if job.feeds(faithful):
            return f"to keep the original pixels, use {_form(faithful)}{over}, at {self._rate(faithful)}"
        allows = f"allows {job.utilisation(faithful):.0%} utilisation"
        allows = f"keeps up with less than {FEEDS_FROM - 1:.0%} to spare" if job.utilisation(faithful) >= 1 else allows
        more = f", and would do with {_cores(needed)}" if math.isfinite(needed) else ""
        return f"to keep the original pixels, use {_form(faithful)}{over}, which {allows}{more}"

    def _feeding(self, candidate: RankingRow) -> str:
        """It speaks of the loader alone. The network is the forecast's matter."""
        job, baseline = self.ladder.job, self.ladder.baseline
        demand, accelerators = job.demand, job.node.accelerators
        if self.ladder.watched_fed() and candidate is baseline:
            return (
                f"At {demand.samples_per_s:,.0f} samples/s ({demand.source}), your job reached "
                f"{demand.utilisation:.0%} utilisation, so a faster loader would not shorten the training."
            )
        cores, measured, before = job.cores(candidate), int(candidate["cores"]), ""
        if demand.utilisation is not None:
            before = f", against {demand.utilisation:.0%} in your watched job"
        elif baseline and baseline is not candidate:
            peer = "your own loader at its best" if self.pipeline.own_loader else "the baseline"
            before = f", against {job.utilisation(baseline):.0%} with {peer}"
        scaled = f", assuming that the rates scale up from the {counted(measured, 'core')} measured"
        scaled += " and the disk keeps pace" * (
            candidate["page_cache"] == "cold" and not capacity_of(candidate).node_limits
        )
        basis = "your figure" if demand.own and demand.basis == "assumed" else demand.basis
        hedge = "at most " * (self.pipeline.upper_bound and candidate is not baseline)
        idle = " on an idle machine" * was_crowded_out(candidate)
        return (
            f"With {counted(cores, 'core')} for {counted(accelerators, 'accelerator')} at "
            f"{demand.samples_per_s:,.0f} samples/s{' each' * (accelerators > 1)} ({demand.source}; {basis}), the "
            f"loader is forecast to allow {hedge}{job.utilisation(candidate):.0%} utilisation{idle}{before}"
            f"{scaled * (cores > measured)}{self._cure(candidate)}.{self._augmentation(candidate)}"
        )

    def _cure(self, candidate: RankingRow) -> str:
        job = self.ladder.job
        if job.utilisation(candidate) >= 1:
            return ""
        if math.isfinite(needed := job.cores_needed(candidate)):
            return f"; {_cores(needed)} would feed it"
        obstacle = capacity_of(candidate).obstacle(job.node.accelerators)
        return f"; more cores alone would not feed it, as {obstacle} limits it"

    def _augmentation(self, candidate: RankingRow) -> str:
        baseline, fastest, share = self.ladder.baseline, self.ladder.fastest, self.pipeline.augment_share
        if not (baseline and fastest and share and self.pipeline.is_the_limit(baseline, fastest)):
            return ""
        most = max(1 / share, fastest["speedup"])
        starved = self.ladder.job.utilisation(candidate) < 1
        return (
            f" Your augmentation {'is the limit' if starved else 'limits the gain'}: it takes {share:.0%} of the "
            f"baseline's time, so no format can be much more than {most:.1f} times as fast"
            f"{'; make it cheaper, or move it to the GPU' * starved}."
        )
