"""What runs in a candidate's fresh process: verification, then the sweep."""

import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from feedbench.importing import import_quickly
from feedbench.loading.engines.choice import make_engine
from feedbench.loading.engines.protocol import Engine, Settings
from feedbench.loading.pixels.jpeg import decoder_name
from feedbench.loading.stores.dataset import StoredSplit
from feedbench.studies.loaders import breakdown
from feedbench.studies.loaders.timing import busy_memory_bytes, single_passes, steady_repeats
from feedbench.studies.loaders.trial import SOURCE, Row, Sweep, Trial, best_setting, next_setting
from feedbench.studies.loaders.verification import verify

Message = tuple[str, Any] | None
_LIBRARIES = {"ffcv": "ffcv", "imagefolder": "torchvision", "h5py": "torchvision"}


def _split(trial: Trial, uncached: bool = False) -> StoredSplit:
    return StoredSplit(Path(trial.data), options={**trial.hdf5, "uncached": uncached})


def engine_maker(trial: Trial, uncached: bool = False) -> Callable[[Settings], Engine]:
    """Does the imports, which no clock should see."""
    if trial.engine in _LIBRARIES:
        import_quickly(_LIBRARIES[trial.engine])
    if trial.store != SOURCE:
        split = _split(trial, uncached)
        return lambda settings: make_engine(trial.engine, split, settings)
    from feedbench.preparing.sample import read_sample
    from feedbench.studies.loaders.baseline import make_baseline

    rows, facts = read_sample(Path(trial.data))
    return lambda settings: make_baseline(facts.source, rows, settings)


def _verification(trial: Trial, make: Callable[[Settings], Engine], settings: Settings) -> Iterator[Message]:
    # FFCV and torchvision do not tell which random crop they took, and a user's transform may do anything.
    known_crops = trial.engine in ("threads", "torch") or settings.pipeline != "train"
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
    settings = engine.settings
    if trial.store == SOURCE:
        # An HDF5 or FFCV source holds far more than the sample, so reading it through says nothing.
        limit = breakdown.disk_limit(engine) if trial.engine == "imagefolder" else None
        steps = None if trial.engine == "ffcv" else breakdown.source_steps(engine.dataset)
    else:
        limit = breakdown.disk_limit(engine)
        steps = breakdown.stored_steps(_split(trial), settings, mapped=trial.engine != "torch")
    times = breakdown.step_times(steps, engine.count, seconds) if steps else {}
    if trial.engine == "ffcv":
        # Its steps are fused in compiled code. The limit of bare decoding holds for it all the same.
        times = {name: value for name, value in times.items() if "limit" in name}
    return {**times, "disk_limit_samples_per_s": limit}


def measure(trial: Trial, sweep: Sweep, earlier: Sequence[Row]) -> Iterator[Message]:
    """Yields ("setting", workers and batch size) before each, ("row", a repeat), ("facts", columns), ("profile", row).

    It goes on from the `earlier` rows.
    """
    rows, make = list(earlier), engine_maker(trial)
    if trial.engine in ("threads", "torch"):
        yield "facts", {"jpeg_decoder": decoder_name()}
    while setting := next_setting(sweep, rows):
        yield "setting", setting
        settings = Settings(setting[1], setting[0], **trial.options)
        started = time.perf_counter()
        engine = make(settings)
        if trial.engine == "ffcv":
            engine.start()  # It compiles once, which counts toward the first batch of every repeat.
        setup_s = time.perf_counter() - started
        if sweep.verify and not rows:
            yield from _verification(trial, make, settings)
        ours = trial.engine in ("threads", "torch") and "cold" in sweep.page_cache
        for row in _repeats(engine, engine_maker(trial, uncached=True)(settings) if ours else engine, sweep, setup_s):
            if row:
                rows.append({"workers": setting[0], "batch_size": setting[1], **row, "status": "ok"})
            yield ("row", rows[-1]) if row else None
        engine.stop()
    if sweep.profile and (best := best_setting(rows)):
        engine = make(Settings(best[1], best[0], **trial.options))
        yield "profile", _profile(trial, engine, max(0.3, sweep.seconds))
