"""Plans the training study: the fit of the user's logs, or else a profile and its fit."""

from dataclasses import fields

from feedbench.digests import fingerprint
from feedbench.loading.watching.log import is_watch_log
from feedbench.studies.training.config import METHODS
from feedbench.studies.training.log_files import RowNotes, log_files
from feedbench.studies.training.settings import (
    LogFitSettings,
    LogReading,
    ProfileFitSettings,
    ProfileSettings,
    model_settings,
)
from feedbench.studies.workload.settings import BUILT_IN_NOTE
from feedbench.workflow import efforts
from feedbench.workflow.plan import Plan
from feedbench.workflow.tasks import Cost, Stage, Task

_FITTING = ("numpy", "scipy")
PROFILE = Stage("profile_training", version=2, timed=True)
FIT_PROFILE = Stage("fit_training", version=5, libraries=_FITTING)
FIT_LOGS = Stage("fit_training_logs", version=4, libraries=_FITTING)


def _plan_profile(plan: Plan) -> Task:
    config, training = plan.config, plan.config.training
    methods = [method for method in METHODS if method == "baseline" or method in training.methods]
    gpu = training.device == "cuda" or (training.device == "auto" and plan.site.gpus > 0)
    sizes = sorted(set(training.batch_sizes)) if training.batch_sizes else None
    repeats = training.repeats or config.by_effort(efforts.TRAINING_REPEATS)
    settings = ProfileSettings(
        model=model_settings(training, gpu),
        device=training.device,
        gpu=gpu,
        optimizer=training.optimizer,
        methods=methods,
        checkpoint_modules=training.checkpoint_modules if "ckpt" in methods else None,
        swap_dir=plan.site.cache_dir if "swap" in methods else None,
        batch_sizes=sizes,
        sizes=len(sizes) if sizes else config.by_effort(efforts.TRAINING_SIZES),
        longest_step_s=None if sizes else config.by_effort(efforts.LONGEST_STEP_S),
        repeats=repeats,
        most_repeats=training.repeats or 2 * repeats,
        seconds=training.seconds or config.by_effort(efforts.TRAINING_SECONDS),
        seed=config.seed,
        timeout_s=training.timeout_s,
    )
    turn_s, start_s = (5, 120) if training.model or gpu else (0.1, 2)
    seconds = 10 + len(methods) * (start_s + settings.sizes * settings.most_repeats * (settings.seconds + turn_s))
    cost = Cost(plan.site.memory_bytes if training.model else 3e9, seconds, gpus=int(gpu))
    return plan.add(PROFILE, settings.model.name, settings, cost=cost, libraries=settings.model.libraries)


def _publish_fits(plan: Plan, task: Task, note: str) -> None:
    plan.publish("training", task, "tables/training_fits.csv", "Training cost models, and whether each method pays")
    plan.publish("training", task, "tables/training_few_points.csv", "The error of fits from a few batch sizes")
    plan.publish("training", task, "tables/training_points.csv")
    plan.publish("training", task, "tables/training_predictions.csv")
    for name in ("step_time", "memory", "training_throughput", "methods"):
        plan.figure("training", name, note)


def plan_training(plan: Plan) -> Task | None:
    """The task that holds demand.json, if the study is among the chosen ones. Its target can be made in any case."""
    training = plan.config.training
    own = training.own_input() is not None
    decision = (training.device_memory, training.usable_share, training.use_failures, plan.config.seed)
    if training.logs:
        settings = LogFitSettings(
            *decision,
            reading=LogReading(**training.model_dump(mode="json", include={key.name for key in fields(LogReading)})),
            files=[fingerprint(path) for path in training.logs],
            own_variants=training.variants != type(training)().variants,
            text_encoding=plan.config.text_encoding,
        )
        files = log_files(training.logs, RowNotes()).values()
        size = sum(file.stat().st_size for file in files)
        task = plan.add(FIT_LOGS, "logs", settings, cost=Cost(1e9 + 20 * size, 30 + size / 2e6))
        watched = [is_watch_log(file) for file in files]
        if any(watched):
            plan.publish("training", task, "tables/training_watched.csv", "Your own loop, as feedbench.watch saw it")
        if not all(watched):
            notes = "Rows of the logs that were repaired or unused"
            plan.publish("training", task, "tables/training_log_notes.csv", notes)
            _publish_fits(plan, task, "")
    else:
        profile = _plan_profile(plan)
        task = plan.add(FIT_PROFILE, "profile", ProfileFitSettings(*decision, own=own), {"profile": profile})
        plan.publish("training", profile, "tables/training_profile.csv")
        _publish_fits(plan, task, "" if own else BUILT_IN_NOTE)
    return task if "training" in plan.config.selected_studies else None
