"""What runs in a rival's own process."""

import os
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from feedbench.files import files_under, read_json
from feedbench.importing import quick_imports
from feedbench.loading.cache import CachePlace
from feedbench.loading.engines.choice import load_engine, make_engine
from feedbench.loading.engines.protocol import Engine, Settings
from feedbench.loading.pictures.masks import colours_of
from feedbench.loading.pixels.code_path import decoder_name
from feedbench.loading.recipes.views import View
from feedbench.loading.samples.export import ExportSamples
from feedbench.loading.samples.files import Files
from feedbench.loading.samples.protocol import Samples
from feedbench.loading.samples.targets import Boxes, MaskFiles
from feedbench.measuring.turns import running_s
from feedbench.preparing.encoding.settings import FILES
from feedbench.studies.loaders import breakdown
from feedbench.studies.loaders.baselines import BASELINES, load_baseline, traits_of
from feedbench.studies.loaders.own_recipe import baselines_recipe
from feedbench.studies.loaders.timing import Step, Stream, one_pass, warm_up
from feedbench.studies.loaders.trial import IN_PLACE, SOURCE, USER, Row, Setting, Trial, Turn
from feedbench.studies.loaders.verification import verify

_PROFILE_S = 0.2


def _index_folder(trial: Trial) -> Path:
    """Beside the sample, so that verification builds the index for every later stage."""
    return Path(trial.data).parent / "index"


def _samples(trial: Trial, uncached: bool = False) -> Samples:
    if trial.store != IN_PLACE:
        return ExportSamples(Path(trial.data), options={**trial.hdf5, "uncached": uncached})
    facts, cache = read_json(Path(trial.data, "sample.json")), CachePlace(_index_folder(trial))
    with np.load(Path(trial.references[0], FILES)) as listed:
        paths, labels, indices = listed["paths"].tolist(), listed["labels"], listed["indices"]
        files = Files(Path.cwd(), paths, labels, facts["classes"], indices, cache=cache)
        if "masks" in listed:
            files.mask_files = MaskFiles(listed["masks"].tolist(), colours_of(facts["source"]["mask_colours"]))
        if "boxes" in listed:
            files.all_boxes = Boxes(listed["boxes"].reshape(-1, 4), listed["box_labels"], listed["box_counts"])
    return files


def engine_settings(trial: Trial, workers: int, batch_size: int, **more: Any) -> Settings:
    settings = Settings.from_options(batch_size, workers, trial.options | more)
    own = baselines_recipe(Path(trial.recipe)) if trial.recipe else None
    return replace(settings, recipes=(own,)) if own else settings


def engine_maker(trial: Trial, uncached: bool = False) -> Callable[[Settings], Engine]:
    """Does the imports, which no clock should see."""
    if trial.store != SOURCE:
        with quick_imports():
            load_engine(trial.engine)
        return partial(make_engine, trial.engine, _samples(trial, uncached))
    if trial.function:
        from feedbench.studies.loaders.baselines import user

        return user.maker(trial.function, read_json(Path(trial.data, "sample.json"))["count"])
    with quick_imports():
        from feedbench.preparing.sample import read_sample

        make = load_baseline(trial.engine)
    rows, facts = read_sample(Path(trial.data))
    return partial(make, facts.source, rows)


def _profile(trial: Trial, engine: Any, seconds: float) -> Row:
    if trial.engine == USER:
        return dict(engine.profile(seconds))
    settings, traits = engine.settings, traits_of(trial.engine)
    if trial.store == SOURCE:
        limit = breakdown.disk_limit(engine) if BASELINES[trial.engine].own_files else None
        steps = None if traits.compiled else breakdown.source_steps(engine.dataset)
    else:
        limit = breakdown.disk_limit(engine)
        # The steps are timed on the CPU, in forked processes.
        apart = (samples := _samples(trial)).forkable and not traits.on_gpu
        steps = breakdown.stored_steps(samples, settings, mapped=traits.maps_files) if apart else None
    times = breakdown.step_times(steps, engine.count, seconds) if steps else {}
    if traits.compiled:
        # Its steps are fused in compiled code. The limit of bare decoding holds for it all the same.
        times = {name: value for name, value in times.items() if "limit" in name}
    return {**times, "disk_limit_samples_per_s": limit}


class Runner:
    """A candidate at one setting. Its public methods are the steps that a `Player` can be asked for."""

    def __init__(self, trial: Trial, setting: Setting, turn: Turn) -> None:
        self._trial, self._turn, self._traits = trial, turn, traits_of(trial.engine)
        if not self._traits.on_gpu and trial.engine != USER:
            # A library that sees a GPU may start CUDA or pin memory inside the clock, as FFCV does.
            os.environ["CUDA_VISIBLE_DEVICES"] = ""
        self._settings = engine_settings(trial, *setting)
        self._make = engine_maker(trial)
        self._engines: dict[bool, tuple[Engine, float]] = {}
        self._stream: Stream | None = None
        self._facts: Row = {"jpeg_decoder": decoder_name()} if self._traits.renders else {}
        self._started: Row = {}
        self._passes = 0

    def _engine(self, cold: bool = False) -> tuple[Engine, float]:
        """The engine, and the seconds that making it took, which count toward every first batch."""
        uncached = cold and self._traits.renders
        if uncached not in self._engines:
            make = engine_maker(self._trial, uncached=True) if uncached else self._make
            started_s = running_s()
            engine = make(self._settings)
            if self._traits.compiled:
                engine.start()
            if pinned_bytes := getattr(engine, "pinned_bytes", None):
                self._facts["ffcv_pinned_bytes"] = pinned_bytes
            self._engines[uncached] = engine, running_s() - started_s
        return self._engines[uncached]

    def verify(self) -> Step[Row]:
        """The user's own loader is not checked, since nothing tells which pictures it should give."""
        if self._trial.engine == USER:
            return {}
        # The references hold the usual crops, since a recipe or a transform may do anything.
        size = self._trial.options.get("size", View.size)
        pipeline, interpolation = (self._trial.options[key] for key in ("pipeline", "interpolation"))
        # FFCV and torchvision do not tell which random crop they took.
        pipeline = pipeline if self._traits.known_crops or pipeline != "train" else "square"
        usual = View(size, pipeline, interpolation=interpolation).recipe()
        engine = self._make(replace(self._settings, seed=0, recipes=(usual,)))
        if self._trial.store == IN_PLACE:
            yield from (None for _ in engine.epoch(1))  # What is verified and timed is reading with the index.
        quality = yield from verify(engine.epoch(0), self._trial.references, pipeline, size, self._settings.moved)
        engine.stop()
        if self._trial.store != IN_PLACE:
            return {"shuffle_quality": quality}
        index_bytes = sum(file.stat().st_size for file in files_under(_index_folder(self._trial)))
        source_bytes = read_json(Path(self._trial.data, "sample.json"))["bytes"]
        return {"shuffle_quality": quality, "index_share": index_bytes / source_bytes}

    def _pass(self, cold: bool) -> Step[Row | None]:
        engine, setup_s = self._engine(cold)
        row = yield from one_pass(engine, self._passes, cold)
        self._passes += 1
        engine.stop()
        return row and self._facts | row | {"first_batch_s": setup_s + row["first_batch_s"]}

    def cold_turn(self) -> Step[Row | None]:
        return self._pass(cold=True)

    def start(self) -> Step[None]:
        engine, setup_s = self._engine()
        users_code = self._trial.engine == USER or any(recipe.python for recipe in self._settings.recipes)
        file_bytes, self._stream = warm_up(engine), Stream(engine, self._turn, may_wait=users_code)
        self._started = {"file_bytes": file_bytes, "first_batch_s": setup_s + (yield from self._stream.start())}

    def warm_turn(self) -> Step[Row | None]:
        if self._turn.whole_epochs:
            return (yield from self._pass(cold=False))
        if self._stream is None:
            yield from self.start()
        assert self._stream is not None
        return self._facts | self._started | (yield from self._stream.take_turn())

    def release(self) -> Step[None]:
        """Ends the workers and closes the files. The next turn starts them again."""
        if self._stream:
            self._stream.close()
        self._stream = None
        self._engine()[0].stop()
        yield

    def profile(self) -> Step[Row]:
        yield
        return _profile(self._trial, self._engine()[0], max(_PROFILE_S, self._turn.seconds))
