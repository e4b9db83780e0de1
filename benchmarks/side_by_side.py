"""Checks taking turns itself: python benchmarks/side_by_side.py IMAGES DIR [--runs N] [--only CHECK]

`ties` and `bursts` rank two copies of one loader and a third that does 15% more work, on an idle machine and beside a
process that burns a core at random. `loops` compares turns with a plain loop, and `forks` a forked rival's memory and
first batch with a fresh process's.
"""

import argparse
import multiprocessing
import random
import sys
import time
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from statistics import median
from typing import Any

from goals import MISSED, call_by_name, report, run_workflow

from feedbench.measuring.hardware import usable_cores
from feedbench.studies.loaders.runs import hosted
from feedbench.studies.loaders.trial import Trial
from feedbench.workflow import efforts

ENCODING, STORES = "jpeg-256-90", {"threads": "hdf5_packed", "torch": "hdf5_packed", "ffcv": "ffcv"}


def trial_of(folder: Path, engine: str) -> Trial:
    (data,) = folder.glob(f"results/cache/pack_store/{STORES[engine]}-{ENCODING}-*/out/store")
    options: Any = {"pipeline": "train", "size": 224, "interpolation": "auto", "transform": None, "seed": 0}
    return Trial(STORES[engine], ENCODING, engine, options, {}, str(data), [])


def burn_in_bursts() -> None:
    chance = random.Random(0)
    while True:
        until = time.monotonic() + chance.uniform(0.05, 1)
        while time.monotonic() < until:
            pass
        time.sleep(chance.uniform(0.05, 1))


def in_host(name: str, *arguments: Any) -> Iterator[Any]:
    with hosted(partial(call_by_name, "side_by_side_trials", name, *arguments), usable_cores()) as host:
        yield from host
    if host.status != "ok":
        sys.exit(host.status)


def check_verdicts(where: str, trial: Trial, runs: int, limit_s: float) -> None:
    found = []
    for verdict in in_host("verdicts", trial, runs, limit_s):
        print("  tied: {}, slower: {}, rounds: {}".format(*verdict), flush=True)
        found.append(verdict)
    tied, slower, rounds = zip(*found, strict=True)
    print(f"{runs} runs {where}, of {min(rounds)} to {max(rounds)} rounds and {median(rounds):.0f} at the median")
    report(f"  The share of runs with the copies tied, {where}", sum(tied) / runs, low=0.9)
    report(f"  The share with the slowed one slower, {where}", sum(slower) / runs, low=0.9)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("images", type=Path)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--runs", type=int, default=10)
    parser.add_argument("--limit", type=float, default=efforts.CONFIRM_SECONDS.standard, help="seconds for a run")
    parser.add_argument("--only", nargs="*", default=["ties", "bursts", "loops", "forks"])
    given = parser.parse_args()
    folder, loaders = given.folder.absolute(), {"stores": sorted(set(STORES.values())), "encodings": [ENCODING]}
    run_workflow(folder, "results/run/tables/stores.csv", images=str(given.images.absolute()), loaders=loaders)
    trials = [trial_of(folder, engine) for engine in STORES]
    if "ties" in given.only:
        check_verdicts("on an idle machine", trials[0], given.runs, given.limit)
    if "bursts" in given.only:
        burner = multiprocessing.get_context("fork").Process(target=burn_in_bursts, daemon=True)
        burner.start()
        check_verdicts("beside bursts", trials[0], given.runs, given.limit)
        burner.kill()
    for name, ratio in in_host("over_plain_loops", trials, given.runs) if "loops" in given.only else []:
        report(f"The rate from turns over a plain loop's for {name}", ratio, 0.95, 1.05)
    for trial in trials if "forks" in given.only else []:
        forked, fresh = (*in_host("start_forked", trial), *in_host("start_afresh", trial))
        print(f"The first batch from {trial.engine}: {forked[0]:.3f} s forked, {fresh[0]:.3f} s fresh")
        report(f"Its memory forked over its {fresh[1] / 1e6:.0f} MB fresh", forked[1] / fresh[1], 0.85, 1.25)
    return len(MISSED) > 0


if __name__ == "__main__":
    sys.exit(main())
