"""What a reader must know before acting on the recommendation."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import pandas as pd

from feedbench.studies.advice.capacity import RankingRow
from feedbench.studies.advice.check import TOLERANCE
from feedbench.studies.advice.ladder import Ladder, names_of
from feedbench.studies.advice.pipeline import Pipeline
from feedbench.studies.loaders.baselines import traits_of
from feedbench.studies.loaders.cautions import busy_machine
from feedbench.studies.loaders.trial import CANDIDATE, Row
from feedbench.units import format_bytes

_MUCH_PINNED_BYTES = 1e9


def doubt_of(ranking: pd.DataFrame, checked: Sequence[Row], choice: RankingRow | None) -> str | None:
    """Why the answer cannot be trusted. The first row of the check stands in for a choice that it did not run."""
    doubts = [busy_machine(ranking)]
    for row in [*(each for each in checked if choice and names_of(each) == names_of(choice)), *checked][:1]:
        if row["status"] != "ok":
            doubts.append(f"the check of its forecast could not run ({row['status'].rstrip('.')})")
        elif abs(row["measured_utilisation"] - row["predicted_utilisation"]) > TOLERANCE:
            doubts.append(
                f"a simulated training loop reached {row['measured_utilisation']:.0%} utilisation where "
                f"{row['predicted_utilisation']:.0%} was forecast"
            )
    return ", and ".join(filter(None, doubts)) or None


def job_cautions(ladder: Ladder, pipeline: Pipeline, own_workers: int | None) -> Iterator[str]:
    demand = ladder.job.demand
    if demand.on_cpu:
        yield "The demand comes from training on the CPU. An accelerator will want more: set advice.demand."
    if pipeline.upper_bound:
        yield (
            "Your loader's decoding could not be told from its augmentation, so the speed-ups leave the augmentation "
            "out and may be far too high. Set loaders.transform to time every candidate with it."
        )
    if ladder.baseline and ladder.contradicted(own_workers):
        cure = "check advice.cores_per_node and advice.accelerators_per_node, and measure on a training node"
        cure = cure if pipeline.own_loader else "set loaders.baseline to measure your own pipeline"
        yield (
            f"Your watched job reached {demand.utilisation:.0%} utilisation, but the baseline is forecast to allow "
            f"{ladder.job.utilisation(ladder.baseline):.0%}. Something that was not measured holds it back, and may "
            f"eat the gain: {cure}."
        )


def gpu_cautions(choice: Mapping[str, Any], rows: pd.DataFrame) -> Iterator[str]:
    """What a loader would take from a GPU machine, which its rate does not show."""
    if traits_of(choice["engine"]).on_gpu:
        yield (
            f"The {choice['engine']} engine was timed on an idle GPU, and takes GPU time and memory from training. "
            "tables/forecast_check.csv has it beside real GPU work."
        )
    keys = [*CANDIDATE, "batch_size"]
    own = rows[(rows[keys] == [choice[key] for key in keys]).all(axis=1)]
    if (pinned := own.reindex(columns=["ffcv_pinned_bytes"]).astype(float).max().item()) > _MUCH_PINNED_BYTES:
        yield (
            f"With CUDA, FFCV's own Loader pins at least {format_bytes(pinned)} for each GPU in each epoch, since its "
            "buffers fit the largest picture. That was not timed. Use feedbench.open_loader, which does not pin them, "
            "or an encoding that limits the long side, such as mixed-500-1-90."
        )
