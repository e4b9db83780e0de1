"""Whether loaders that sleep, stall or compute are ranked at their true rate.

python benchmarks/true_rates.py IMAGES DIR [--seconds S]

Each is timed in turns beside the others, as the finalists are, and in a plain loop before and after.
"""

import argparse
import sys
import time
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from itertools import count, islice
from pathlib import Path
from typing import Any

from goals import MISSED, call_by_name, in_turns, report, stored_trial

from feedbench.measuring.intervals import rate_of
from feedbench.measuring.processes import run_fresh
from feedbench.studies.loaders.trial import SOURCE, USER, Row, Trial, Turn

SETTING, TURN = (2, 16), Turn(0.1)
SAMPLES = count()


def spend(wait_s: float, every: int, compute_s: float, image: Any) -> Any:
    """Waits before every so many samples, and computes for each."""
    if wait_s and next(SAMPLES) % every == 0:
        time.sleep(wait_s)
    until = time.thread_time() + compute_s
    while time.thread_time() < until:
        pass
    return image


class Samples:
    def __init__(self, *costs: Any) -> None:
        self._costs = costs

    def __len__(self) -> int:
        return 256

    def __getitem__(self, index: int) -> Any:
        return spend(*self._costs, index)  # type: ignore[call-arg]


sleeps, stalls = partial(Samples, 0.2, 16, 0), partial(Samples, 0.15, 160, 1e-3)
computes, does_both = partial(Samples, 0, 1, 3e-3), partial(Samples, 0.05, 16, 3e-3)
sleeping_transform = partial(spend, 0.1, 16, 0)


def plain_loops(trials: list[Trial], seconds: float) -> Iterator[Row]:
    from feedbench.studies.loaders.measurement import engine_maker, engine_settings

    for trial in trials:
        engine = engine_maker(trial)(engine_settings(trial, *SETTING))
        batches = engine.epoch(0, 1000)
        list(islice(batches, 2 * SETTING[0]))
        started, samples = time.perf_counter(), 0
        while time.perf_counter() - started < seconds:
            # Every loader here repeats itself after ten batches from each worker.
            samples += sum(len(batch.labels) for batch in islice(batches, 10 * SETTING[0]))
        yield {"samples": samples, "seconds": time.perf_counter() - started}
        batches.close()
        engine.stop()


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("images", type=Path)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--seconds", type=float, default=1, help="of each plain loop")
    parser.add_argument("--rounds", type=int, default=16)
    given = parser.parse_args()
    stored = stored_trial(given.images, given.folder, "hdf5_packed", "raw-256", "torch")
    sample = str(next(given.folder.absolute().glob("results/cache/draw_sample/*/out")))
    own = replace(stored, store=SOURCE, engine=USER, data=sample)
    trials = {
        f"the user's loader that {name.replace('_', ' ')}": replace(own, function=f"true_rates:{name}")
        for name in ("sleeps", "stalls", "computes", "does_both")
    }
    options: Any = stored.options | {"transform": "true_rates:sleeping_transform"}
    trials["torch with a transform that sleeps"] = replace(stored, options=options)
    plain = partial(call_by_name, "true_rates", "plain_loops", list(trials.values()), given.seconds)
    before = run_fresh(plain, timeout_s=60).values
    rows = in_turns([(trial, SETTING) for trial in trials.values()], TURN, given.rounds)
    for place, (name, *loops) in enumerate(zip(trials, before, run_fresh(plain, timeout_s=60).values, strict=True)):
        ranked, true = rate_of(rows[place * given.rounds : (place + 1) * given.rounds]).median, rate_of(loops).median
        report(f"Its ranked rate over the {true:,.0f} samples/s of a plain loop, {name}", ranked / true, 0.95, 1.05)
    return len(MISSED) > 0


if __name__ == "__main__":
    sys.exit(main())
