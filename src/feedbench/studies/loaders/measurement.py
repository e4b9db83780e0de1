"""What runs in a candidate's fresh process: verification, then the sweep."""

import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from feedbench.importing import quick_imports
from feedbench.loading.engines.choice import load_engine, make_engine
from feedbench.loading.engines.protocol import Engine, Settings
from feedbench.loading.pixels.code_path import decoder_name
from feedbench.loading.stores.dataset import StoredSplit
from feedbench.studies.loaders import breakdown
from feedbench.studies.loaders.baselines import BASELINES, load_baseline, traits_of
from feedbench.studies.loaders.timing import busy_memory_bytes, single_passes, steady_repeats
from feedbench.studies.loaders.trial import SOURCE, Row, Sweep, Trial, best_setting, next_setting
from feedbench.studies.loaders.verification import verify

Message = tuple[str, Any] | None


def _split(trial: Trial, uncached: bool = False) -> StoredSplit:
    return StoredSplit(Path(trial.data), options={**trial.hdf5, "uncached": uncached})


def engine_maker(trial: Trial, uncached: bool = False) -> Callable[[Settings], Engine]:
    """Does the imports, which no clock should see."""
    if trial.store != SOURCE:
        with quick_imports():
            load_engine(trial.engine)
        return partial(make_engine, trial.engine, _split(trial, uncached))
    with quick_imports():
        from feedbench.preparing.sample import read_sample

        make = load_baseline(trial.engine)
    rows, facts = read_sample(Path(trial.data))
    return partial(make, facts.source, rows)


def _verification(trial: Trial, make: Callable[[Settings], Engine], settings: Settings) -> Iterator[Message]:
    # FFCV and torchvision do not tell which random crop they took, and a user's transform may do anything.
    known_crops = traits_of(trial.engine).known_crops or settings.pipeline != "train"
    pipeline = settings.pipeline if known_crops else "square"
    engine = make(replace(settings, seed=0, transform=None, pipeline=pipeline))
    quality = yield from verify(engine.epoch(0), trial.references, pipeline, settings.size)
    engine.stop()
    yield "facts", {"shuffle_quality": quality}


def _repeats(engine: Engine, cold_engine: Engine, sweep: Sweep, setup_s: float) -> Iterator[Row | None]:
    """Yields the rows at the end, when the memory is known."""
    rows: list[Row] = []
    for cold in (True, False):
        if cold and "cold" in sweep.page_cache:
            passes = single_passes(cold_engine, sweep, setup_s, cold)
        elif not cold and ("warm" in sweep.page_cache or not rows):
            whole = sweep.whole_epochs
            passes = single_passes(engine, sweep, setup_s, cold) if whole else steady_repeats(engine, sweep, setup_s)
        else:
            continue
        for row in passes:
            rows += [row] if row else []
            yield None
        cold_engine.stop()
    memory = rows[-1].get("peak_memory_bytes") or busy_memory_bytes(engine)
    for row in rows:
        yield row | {"peak_memory_bytes": memory}


def _profile(trial: Trial, engine: Any, seconds: float) -> Row:
    settings, traits = engine.settings, traits_of(trial.engine)
    if trial.store == SOURCE:
        limit = breakdown.disk_limit(engine) if BASELINES[trial.engine].own_files else None
        steps = None if traits.compiled else breakdown.source_steps(engine.dataset)
    else:
        limit = breakdown.disk_limit(engine)
        steps = breakdown.stored_steps(_split(trial), settings, mapped=traits.maps_files)
    times = breakdown.step_times(steps, engine.count, seconds) if steps else {}
    if traits.compiled:
        # Its steps are fused in compiled code. The limit of bare decoding holds for it all the same.
        times = {name: value for name, value in times.items() if "limit" in name}
    return {**times, "disk_limit_samples_per_s": limit}


def measure(trial: Trial, sweep: Sweep, earlier: Sequence[Row]) -> Iterator[Message]:
    """Yields ("setting", workers and batch size) before each, ("row", a repeat), ("facts", columns), ("profile", row).

    It goes on from the `earlier` rows.
    """
    rows, traits, make = list(earlier), traits_of(trial.engine), engine_maker(trial)
    if traits.renders:
        yield "facts", {"jpeg_decoder": decoder_name()}
    while setting := next_setting(sweep, rows):
        yield "setting", setting
        settings = Settings(setting[1], setting[0], **trial.options)
        started = time.perf_counter()
        engine = make(settings)
        if traits.compiled:
            engine.start()  # It compiles once, which counts toward the first batch of every repeat.
        setup_s = time.perf_counter() - started
        if sweep.verify and not rows:
            yield from _verification(trial, make, settings)
        ours = traits.renders and "cold" in sweep.page_cache
        for row in _repeats(engine, engine_maker(trial, uncached=True)(settings) if ours else engine, sweep, setup_s):
            if row:
                rows.append({"workers": setting[0], "batch_size": setting[1], **row, "status": "ok"})
            yield ("row", rows[-1]) if row else None
        engine.stop()
    if sweep.profile and (best := best_setting(rows)):
        engine = make(Settings(best[1], best[0], **trial.options))
        yield "profile", _profile(trial, engine, max(0.3, sweep.seconds))
