"""Plans the loader study: a screening task for each candidate, the choice of finalists, the tables and the figures."""

from dataclasses import asdict, dataclass, replace
from operator import attrgetter
from typing import Any

from feedbench.errors import UserError
from feedbench.loading.encoding_names import parse_encoding
from feedbench.loading.engines import ENGINES
from feedbench.loading.stores import STORES
from feedbench.plugins import source_digest
from feedbench.studies.loaders.baselines import BASELINES, baseline_for, traits_of
from feedbench.studies.loaders.trial import SOURCE, Row, Sweep
from feedbench.units import counted, format_seconds
from feedbench.workflow import efforts
from feedbench.workflow.plan import Plan
from feedbench.workflow.planner import Needs
from feedbench.workflow.planning.convert import missing_libraries, plan_conversion, rough_bytes
from feedbench.workflow.planning.dataset import LONG_SECONDS, Sample
from feedbench.workflow.tasks import Cost, Stage, Task, register

_MEASURE = "feedbench.studies.loaders.jobs:measure_candidate"
DESCRIBE = register(
    Stage("describe_source", "feedbench.preparing.encoding.sample_parts:describe_source", libraries=("pillow",))
)
SCREEN = register(Stage("screen_loader", _MEASURE, kind="timed"))
TUNE = register(Stage("tune_loader", _MEASURE, kind="timed"))
CHOOSE = register(Stage("choose_finalists", "feedbench.studies.loaders.finalists:choose_finalists", kind="checkpoint"))
CONFIRM = register(Stage("confirm_finalists", "feedbench.studies.loaders.jobs:confirm_finalists", kind="timed"))
TABULATE = register(Stage("tabulate_loaders", "feedbench.studies.loaders.results:tabulate_loaders", kind="local"))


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


def _candidate(plan: Plan, store: str, encoding: str, engine: str) -> Row:
    """Holds only the settings that reach this candidate, so that no other setting measures it again."""
    given = plan.config.loaders
    options = given.model_dump(include={"pipeline", "size", "interpolation", "transform"}) | {"seed": plan.config.seed}
    options |= {key.rpartition(".")[2]: attrgetter(key)(given) for key in traits_of(engine).options}
    hdf5 = given.hdf5.model_dump(exclude={"compression"}) if store in ("hdf5", "hdf5_packed") else {}
    return {"store": store, "encoding": encoding, "engine": engine, "options": options, "hdf5": hdf5}


def _plan_screening(plan: Plan, sample: Sample, candidate: Row, needs: Needs, transform: list[str]) -> Task:
    given, engine = plan.config.loaders, candidate["engine"]
    sweep, stage = replace(_tuning(plan, sample, engine), verify=True), TUNE
    memory = 3e9 + 1.5e8 * max(sweep.workers) + 15 * max(sweep.workers) * max(sweep.batch_sizes) * given.size**2
    if given.search == "staged":
        sweep = replace(sweep, workers=[sweep.usual_workers], batch_sizes=sweep.batch_sizes[:1], profile=False)
        stage = SCREEN
    libraries = [
        *traits_of(engine).libraries,
        *(STORES[candidate["store"]].libraries if candidate["store"] in STORES else ()),
    ]
    settings = {
        "stage": "screen" if stage is SCREEN else "tune",
        "candidate": candidate,
        "sweep": asdict(sweep),
        "libraries": libraries,
        "transform": transform,
    }
    name = "-".join(candidate[part] for part in ("store", "encoding", "engine"))
    return plan.add(stage, name, settings, needs, sweep_cost(sweep, memory), libraries, {"timeout_s": given.timeout_s})


def _plan_candidates(plan: Plan, sample: Sample) -> tuple[list[Task], list[Row], Task]:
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
            missing.append(
                {
                    "stage": "screen",
                    "store": store,
                    "encoding": encoding,
                    "engine": engine,
                    "status": problem or f"not measured: {traits_of(engine).install_hint}",
                }
            )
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
    memory = {"memory_bytes": round(plan.site.memory_bytes, -9) or plan.site.memory_bytes}
    choice = {
        # The tasks that the checkpoint adds get a new limit only if it runs again.
        "timeout_s": given.timeout_s,
        "count": given.finalists or config.by_effort(efforts.FINALISTS),
        "limits": config.advice.model_dump(include={"disk_budget", "min_psnr"}),
        "sweeps": {engine: asdict(_tuning(plan, sample, engine)) for engine in engines},
        "confirm": {
            "rounds": given.rounds or config.by_effort(efforts.CONFIRM_ROUNDS),
            "seconds": sweep.seconds,
            "whole_epochs": given.whole_epochs,
            "prefetches": config.by_effort(efforts.CONFIRM_PREFETCHES),
            "seed": config.seed,
        },
    }
    finalists = plan.add(CHOOSE, "finalists", choice | memory, needs)
    shown = {"missing": missing, "page_cache": sweep.page_cache, "pipeline": given.pipeline, "demo": config.demo}
    tables = plan.add(TABULATE, "loaders", shown | memory, needs | {"finalists": finalists})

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
