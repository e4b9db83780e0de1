"""What the logs of `feedbench.watch` add to the study: a demand, and how well it is met today."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import pandas as pd

from feedbench.loading.watching.log import Watched
from feedbench.notes import Notes
from feedbench.studies.training.log_files import network_of
from feedbench.tables.results import write_table


def watched_demand(watched: Mapping[str, Watched], out: Path, notes: Notes) -> list[dict[str, Any]]:
    """An entry of demand.json for each log, by the file's name. The rates are those of one rank."""
    entries = []
    for file, loop in watched.items():
        notes.say(f"{file}: your loop {loop.sentence()}")
        entries.append(
            {
                "network": network_of(Path(file)),
                "batch_size": loop.batch_size,
                "samples_per_s": loop.demand_samples_per_s,
                "today_samples_per_s": loop.samples_per_s,
                "utilisation": 1 - loop.wait_share,
                "device": loop.device,
                "workers": loop.workers,
                "world_size": loop.world_size,
            }
        )
    if entries:
        write_table(pd.DataFrame(entries), out / "training_watched.csv")
    return [{**entry, "variant": "", "method": "baseline", "basis": "measured", "own": True} for entry in entries]
