"""Whether the forecast for `threads` comes true beside a training loop that spends some of its step in Python.

python benchmarks/forecast.py IMAGES DIR [--seconds S] [--store STORE]

The kernel reads `hdf5_packed` by itself, and Python's threads read `lmdb`.
"""

import argparse
import sys
import tempfile
from functools import partial
from pathlib import Path

import pandas as pd
from goals import MISSED, in_turns, report, stored_trial

from feedbench.measuring.hardware import usable_cores
from feedbench.measuring.intervals import rate_of
from feedbench.measuring.processes import run_fresh
from feedbench.notes import Notes
from feedbench.studies.advice.capacity import TrainingJob
from feedbench.studies.advice.check import checked_rows, run_consumer
from feedbench.studies.advice.demand import Demand
from feedbench.studies.advice.ladder import names_of
from feedbench.studies.advice.ranks import Rank
from feedbench.studies.advice.settings import Node
from feedbench.studies.loaders.trial import Turn

# The demand over the loader's rate. The forecast is least sure where the loader only just keeps up or falls behind.
LOADS = (0.7, 1.2)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("images", type=Path)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--seconds", type=float, default=0.5, help="the least for each check")
    parser.add_argument("--store", default="hdf5_packed")
    given, cores = parser.parse_args(), usable_cores()
    trial = stored_trial(given.images, given.folder, given.store, "jpeg-256-90", "threads")
    rows = in_turns([(trial, (cores, 64))], Turn(0.1, 1), rounds=8)
    rate = rate_of(rows).median
    ranked = trial.names | pd.DataFrame(rows).mean(numeric_only=True).to_dict()
    ranked |= {"warm_samples_per_s": rate, "cores": cores, "page_cache": "warm"}
    print(f"{rate:,.0f} samples/s, with {ranked['gil_share']:.0%} of the work in Python's threads")
    for load, python_share in ((load, share) for load in LOADS for share in (0, 0.2, 0.5)):
        job = TrainingJob(Demand(load * rate, "assumed", "", True), Node(1, None, python_share))
        with tempfile.TemporaryDirectory() as meeting:
            place = (trial, cores, 64, Rank(0, 1, [], Path(meeting)))
            consumer = partial(run_consumer, *place, load * rate, python_share, given.seconds)
            (consumed,) = run_fresh(consumer, timeout_s=120).values
        row = trial.names | consumed | {"cores": cores, "ranks": 1, "measured_utilisation": consumed["utilisation"]}
        found = checked_rows([row], {names_of(ranked): ranked}, job, Notes()).iloc[0]
        report(
            f"At {load} times its rate and {python_share:.0%} Python, the check's {consumed['utilisation']:.0%} minus "
            f"the forecast from the same moment's rate (drift {found['drift']:.2f}), in points",
            100 * (consumed["utilisation"] - found["paired_utilisation"]),
            -5,
            5,
        )
    return len(MISSED) > 0


if __name__ == "__main__":
    sys.exit(main())
