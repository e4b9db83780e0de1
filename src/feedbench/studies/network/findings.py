"""The network study's results in plain words."""

from dataclasses import astuple
from typing import Any

from feedbench.fitting.rank_counts import Layout
from feedbench.fitting.schedules import WORTHWHILE
from feedbench.notes import Notes
from feedbench.studies.network.scenarios import TOP_K, Rows, Scenario
from feedbench.studies.network.settings import LOOPBACK_NOTE, PredictionSettings
from feedbench.studies.workload.settings import BUILT_IN_NOTE
from feedbench.units import counted, format_bytes, format_seconds


def _doubts(row: dict[str, str]) -> str:
    notes = [note for note in (row["note"], "assumed" if row["basis"] == "assumed" else "") if note]
    return f" ({'; '.join(notes)})" if notes else ""


def _efficiency(row: dict[str, Any]) -> str:
    low, high = (f"{row[f'efficiency_{end}']:.0%}" for end in ("low", "high"))
    return f"{row['efficiency']:.0%} efficiency{f', between {low} and {high}' * (low != high)}{_doubts(row)}"


def _bucket_finding(scenario: Scenario) -> str:
    times = {name: timeline.iteration_s for name, timeline in scenario.timelines.items()}
    chosen, default, best = times["ddp_recommended"], times["ddp_default"], times["optimum"]
    if scenario.bucket_verdict == "undecided":
        advice = "Leave bucket_cap_mb unset: whether a cap would save time is undecided within the timings' error"
    elif scenario.cap_mb is None:
        advice = f"Leave bucket_cap_mb unset: no cap saves more than {WORTHWHILE:.0%}"
    else:
        advice = f"Set bucket_cap_mb={scenario.cap_mb:g}, which saves {1 - chosen / default:.1%} of the default's time"
    return f"{advice}. The best possible buckets would save {max(1 - best / chosen, 0):.1%} more."


def top_k_outcome(verdict: str, sparse_s: float, dense_s: float) -> str:
    if verdict == "pays":
        return f"would save {1 - sparse_s / dense_s:.0%}"
    return "may or may not pay" if verdict == "undecided" else "would not pay"


def _sparsity_finding(scenario: Scenario, density: float) -> str:
    rows = {row["schedule"]: row for row in scenario.schedule_rows()}
    best = min((rows[name] for name in TOP_K), key=lambda row: row["iteration_s"])
    sparse, dense = best["iteration_s"], rows["optimum"]["iteration_s"]
    return (
        f"Top-k at density {density:g} {top_k_outcome(best['verdict'], sparse, dense)}: {format_seconds(sparse)} an "
        f"iteration{_doubts(best)}, against {format_seconds(dense)} for the best dense schedule. Its effect on "
        "accuracy is not modelled."
    )


def tell(settings: PredictionSettings, scenario: Scenario | None, points: Rows, device: str | None) -> Notes:
    """`device` is where the profile ran: of the model, or beside a table of layers only of top-k."""
    notes = Notes()
    if scenario:
        row, step = scenario.scaling_row(), scenario.layers.alone
        batch = f", batch {settings.batch_size}, {device}" if settings.batch_size else ""
        notes.say(
            f"{settings.model} ({format_bytes(step.bytes.sum())} in {counted(len(step.bytes), 'tensor')}{batch}) "
            f"takes {format_seconds(step.compute_s)} an iteration alone, and a predicted "
            f"{format_seconds(row['iteration_s'])} with {scenario.layout}: {_efficiency(row)}."
        )
        notes.say(_bucket_finding(scenario))
        if scenario.sparse:
            notes.say(_sparsity_finding(scenario, scenario.sparse.density))
        on_cpu = (device or "").startswith("CPU")
        if on_cpu and settings.layers and scenario.sparse:
            notes.warn(
                "Top-k was timed on this machine's CPU. If the table of layers is from a GPU, run this on one, or set "
                "network.topk_constant."
            )
        elif on_cpu and settings.own_network and not settings.layers:
            notes.warn(
                "The model was profiled on a CPU, whose slow steps hide more communication than a GPU's would. If you "
                "train on GPUs, profile on one, or give its times in network.layers."
            )
    known = [point for point in points if point["ranks"] > 1 and "efficiency" in point]
    unknown = [point for point in points if "efficiency" not in point]
    if known and not (scenario and (known[-1]["ranks"], known[-1]["nodes"]) == astuple(scenario.layout)):
        last = known[-1]
        layout = Layout(last["ranks"], last["nodes"])
        notes.say(f"With {layout}, the prediction is {_efficiency(last)}.")
    if unknown:
        first = unknown[0]
        notes.say(f"No forecast from {Layout(first['ranks'], first['nodes'])} up: {first['note']}.")
    if not settings.own_network:
        notes.say(LOOPBACK_NOTE)
    if not settings.own_model:
        notes.say(BUILT_IN_NOTE)
    return notes
