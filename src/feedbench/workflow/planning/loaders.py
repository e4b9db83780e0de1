"""Plans the loader study: a screening task for each candidate, the choice of finalists, the tables and the figures."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from operator import attrgetter
from typing import Any

from pydantic import TypeAdapter

from feedbench.errors import UserError
from feedbench.loading.encoding_names import parse_encoding
from feedbench.loading.engines import ENGINES
from feedbench.loading.stores import STORES
from feedbench.plugins import source_digest
from feedbench.studies.loaders.baselines import BASELINES, baseline_for, traits_of
from feedbench.studies.loaders.settings import (
    ChoiceSettings,
    ConfirmSettings,
    Finalist,
    Limits,
    MeasureSettings,
    Rounds,
    TableSettings,
    Unmeasured,
)
from feedbench.studies.loaders.trial import SOURCE, Candidate, Sweep
from feedbench.units import counted, format_seconds
from feedbench.workflow import efforts
from feedbench.workflow.plan import Plan
from feedbench.workflow.planner import Needs, Planner, cost_of, needs_of, settings_of
from feedbench.workflow.planning.convert import missing_libraries, plan_conversion, rough_bytes
from feedbench.workflow.planning.dataset import LONG_SECONDS, Sample
from feedbench.workflow.tasks import Cost, Stage, Task

DESCRIBE = Stage("describe_source", libraries=("pillow",))
SCREEN = Stage("screen_loader", timed=True)
TUNE = Stage("tune_loader", timed=True)
CHOOSE = Stage("choose_finalists")
CONFIRM = Stage("confirm_finalists", timed=True)
TABULATE = Stage("tabulate_loaders")

_CANDIDATE = TypeAdapter(Candidate)


@dataclass(frozen=True)
class LoaderStudy:
    sample: Task
    finalists: Task
    tables: Task
    seconds: float
    """The least length of a warm pass."""


def sweep_cost(sweep: Sweep, memory_bytes: float) -> Cost:
    settings = len(sweep.workers) * len(sweep.batch_sizes)
    return Cost(memory_bytes, 30 + settings * (5 + len(sweep.page_cache) * sweep.repeats * (5 + sweep.seconds)))


def _worker_counts(plan: Plan, engine: str) -> list[int]:
    cores, given, traits = plan.site.cores, plan.config.loaders.workers, traits_of(engine)
    more = [cores + max(1, cores // 2)] if traits.exceeds_cores else []
    counts = given or [*(2**power for power in range(cores.bit_length())), cores, *more]
    return sorted({max(count, traits.least_workers) for count in counts})


def _page_cache(plan: Plan, sample: Sample) -> list[str]:
    config, summary = plan.config, sample.dataset.summary
    largest = max(summary.bytes, rough_bytes(parse_encoding("raw-256"), summary.count, summary.bytes))
    small = config.effort == "quick" and largest < plan.site.memory_bytes / 2
    return sorted(set(config.loaders.page_cache or (["warm"] if small else ["warm", "cold"])))


def _tuning(plan: Plan, sample: Sample, engine: str) -> Sweep:
    config, given = plan.config, plan.config.loaders
    workers = _worker_counts(plan, engine)
    return Sweep(
        workers,
        list(dict.fromkeys(given.batch_sizes or config.by_effort(efforts.LOADER_BATCH_SIZES))),
        _page_cache(plan, sample),
        given.repeats or config.by_effort(efforts.LOADER_REPEATS),
        given.seconds or config.by_effort(efforts.LOADER_SECONDS),
        given.whole_epochs,
        staged=given.search == "staged",
        usual_workers=min(workers, key=lambda count: abs(count - plan.site.cores)),
        prefetches=config.by_effort(efforts.TUNING_PREFETCHES),
        profile=True,
    )


def _candidate(plan: Plan, store: str, encoding: str, engine: str) -> Candidate:
    """Holds only the settings that reach this candidate, so that no other setting measures it again."""
    given = plan.config.loaders
    options = given.model_dump(include={"pipeline", "size", "interpolation", "transform"}) | {"seed": plan.config.seed}
    options |= {key.rpartition(".")[2]: attrgetter(key)(given) for key in traits_of(engine).options}
    hdf5 = given.hdf5.model_dump(exclude={"compression"}) if store in ("hdf5", "hdf5_packed") else {}
    fields = {"store": store, "encoding": encoding, "engine": engine, "options": options, "hdf5": hdf5}
    return _CANDIDATE.validate_python(fields)


def _add_measurement(planner: Planner, settings: MeasureSettings, needs: Needs, memory_bytes: float) -> Task:
    stage, name = SCREEN if settings.stage == "screen" else TUNE, "-".join(settings.candidate.names.values())
    return planner.add(stage, name, settings, needs, sweep_cost(settings.sweep, memory_bytes), settings.libraries)


def _plan_screening(plan: Plan, sample: Sample, candidate: Candidate, needs: Needs, transform: list[str]) -> Task:
    given, engine, store = plan.config.loaders, candidate.engine, candidate.store
    sweep, staged = replace(_tuning(plan, sample, engine), verify=True), given.search == "staged"
    memory = 3e9 + 1.5e8 * max(sweep.workers) + 15 * max(sweep.workers) * max(sweep.batch_sizes) * given.size**2
    if staged:
        sweep = replace(sweep, workers=[sweep.usual_workers], batch_sizes=sweep.batch_sizes[:1], profile=False)
    libraries = [
        *traits_of(engine).libraries,
        *(STORES[store].libraries if store in STORES else ()),
    ]
    settings = MeasureSettings("screen" if staged else "tune", candidate, sweep, libraries, transform, given.timeout_s)
    return _add_measurement(plan, settings, needs, memory)


def _plan_candidates(plan: Plan, sample: Sample) -> tuple[list[Task], list[Unmeasured], Task]:
    """The screening tasks, the rows of what is not installed, and the task that lists the stores."""
    given = plan.config.loaders
    converted, stores = plan_conversion(plan, sample)
    cost = Cost(4e9, 10 + sample.dataset.decoding_seconds(sample.most), threads=4)
    described = plan.add(DESCRIBE, "baseline", needs={"sample": sample.task}, cost=cost)
    baseline = baseline_for(sample.dataset.source.kind)
    field: list[tuple[str, str, str, Needs, str]] = [
        (each.store, each.encoding, engine, {"pack": each.pack, "references": each.parts}, each.problem)
        for each in converted
        for engine in STORES[each.store].engines
        if engine in given.engines
    ]
    if not field:
        raise UserError("config key loaders.engines: none of these engines reads any of loaders.stores.")
    field.append((SOURCE, "original", baseline, {"sample": sample.task, "references": described}, ""))
    transform, tasks, missing = source_digest(given.transform) if given.transform else [], [], []
    for store, encoding, engine, needs, problem in field:
        if problem or missing_libraries(plan, traits_of(engine).requires):
            status = problem or f"not measured: {traits_of(engine).install_hint}"
            missing.append(Unmeasured(store, encoding, engine, status))
        else:
            tasks.append(_plan_screening(plan, sample, _candidate(plan, store, encoding, engine), needs, transform))
    return tasks, missing, stores


def plan_loaders(plan: Plan, sample: Sample) -> LoaderStudy:
    config, given = plan.config, plan.config.loaders
    screened, missing, stores = _plan_candidates(plan, sample)
    sweep = _tuning(plan, sample, baseline := baseline_for(sample.dataset.source.kind))
    engines = [
        name for name in ENGINES | BASELINES if traits_of(name).always_keyed or name in (baseline, *given.engines)
    ]
    needs: dict[str, Any] = {"screened": screened, "stores": stores, "sample": sample.task}
    memory = round(plan.site.memory_bytes, -9) or plan.site.memory_bytes
    choice = ChoiceSettings(
        count=given.finalists or config.by_effort(efforts.FINALISTS),
        limits=Limits(config.advice.disk_budget, config.advice.min_psnr),
        memory_bytes=memory,
        sweeps={engine: _tuning(plan, sample, engine) for engine in engines},
        confirm=Rounds(
            rounds=given.rounds or config.by_effort(efforts.CONFIRM_ROUNDS),
            seconds=sweep.seconds,
            whole_epochs=given.whole_epochs,
            prefetches=config.by_effort(efforts.CONFIRM_PREFETCHES),
            seed=config.seed,
        ),
        timeout_s=given.timeout_s,
    )
    finalists = plan.add(CHOOSE, "finalists", choice, needs)
    shown = TableSettings(missing, sweep.page_cache, given.pipeline, config.demo, memory)
    tables = plan.add(TABULATE, "loaders", shown, needs | {"finalists": finalists})

    plan.publish("loaders", tables, "tables/ranking.csv", "Every candidate at its best setting")
    plan.publish("loaders", tables, "tables/loader_fits.csv", "Fitted loader models")
    for name in ("loaders.csv", "bottlenecks.csv", "batch_times.parquet"):
        plan.publish("loaders", tables, f"tables/{name}")
    note = f"{plan.site.machine}; {given.pipeline} pipeline at {given.size} pixels."
    for name in ("throughput", "size_vs_speed", "worker_scaling", "batch_time", "bottleneck"):
        plan.figure("loaders", name, note)

    waiting = sum(not plan.settle(task) for task in screened)
    seconds = waiting * (4 + sweep.repeats * len(sweep.page_cache) * (sweep.seconds + sample.most / 4000))
    if seconds > LONG_SECONDS:
        plan.estimates[screened[0].stage] = (
            f"Estimate: measuring {counted(waiting, 'loader')} takes about {format_seconds(1.8 * seconds)}, during "
            "which the machine should do nothing else."
        )
    return LoaderStudy(sample.task, finalists, tables, sweep.seconds)


def plan_tuning(
    planner: Planner, choice: ChoiceSettings, finalists: Sequence[Finalist], screened: Sequence[Task]
) -> list[Task]:
    """From the checkpoint: a task for each finalist. A grid search has tuned them all already."""
    known = ((task, settings_of(task, MeasureSettings)) for task in screened)
    by_names = {tuple(settings.candidate.names.values()): (task, settings) for task, settings in known}
    tuned = []
    for finalist in finalists:
        task, settings = by_names[finalist.store, finalist.encoding, finalist.engine]
        if settings.stage == "screen":
            sweep = replace(choice.sweeps[finalist.engine], page_cache=[finalist.page_cache])
            tuning = replace(settings, stage="tune", sweep=sweep)
            task = _add_measurement(planner, tuning, needs_of(task), cost_of(task).memory_bytes)
        tuned.append(task)
    return tuned


def plan_confirming(
    planner: Planner, choice: ChoiceSettings, finalists: Sequence[Finalist], tuned: Sequence[Task]
) -> Task:
    """From the checkpoint: the one task that times all finalists side by side."""
    caches, costs = [each.page_cache for each in finalists], [cost_of(task) for task in tuned]
    settings = ConfirmSettings(**asdict(choice.confirm), page_cache=caches, timeout_s=choice.timeout_s)
    cost = Cost(max(each.memory_bytes for each in costs), settings.rounds * sum(each.seconds for each in costs) / 3)
    packs = [pack for task in tuned for pack in needs_of(task).get("pack", [])]
    return planner.add(CONFIRM, "finalists", settings, {"tuned": tuned, "packs": list(dict.fromkeys(packs))}, cost)
