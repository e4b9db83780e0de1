"""Plans the loader study: the screening of the candidates, the choice of finalists, the tables and the figures."""

import json
from dataclasses import dataclass, replace
from operator import attrgetter
from typing import Any

from pydantic import TypeAdapter

from feedbench.errors import UserError
from feedbench.loading.encoding_names import parse_encoding
from feedbench.loading.engines import engines_for, store_engines
from feedbench.loading.pixels.code_path import code_path
from feedbench.loading.recipes.views import RECIPE_KEYS
from feedbench.loading.stores import STORES
from feedbench.plugins import imported_libraries, source_digest
from feedbench.studies.loaders.baselines import baseline_for, traits_of
from feedbench.studies.loaders.config import LoadersConfig
from feedbench.studies.loaders.factors import Names, screened_candidates
from feedbench.studies.loaders.settings import (
    BUSY,
    ChoiceSettings,
    FinalistRules,
    Limits,
    MeasureSettings,
    PlannedCandidate,
    RecipeSettings,
    Rounds,
    TableSettings,
    Unmeasured,
)
from feedbench.studies.loaders.trial import IN_PLACE, SOURCE, USER, Candidate, Sweep, Turn
from feedbench.units import counted, format_seconds
from feedbench.workflow import efforts
from feedbench.workflow.members import add_together
from feedbench.workflow.plan import Plan
from feedbench.workflow.planner import Needs
from feedbench.workflow.planning.convert import (
    all_pairs,
    missing_libraries,
    pair_problem,
    plan_conversion,
    rough_bytes,
    tries_everything,
    write_options,
)
from feedbench.workflow.planning.dataset import LONG_SECONDS, Sample
from feedbench.workflow.planning.finalists import CONFIRM, TUNE, add_measurement, measure_again
from feedbench.workflow.planning.in_place import in_place_problem, tries_in_place
from feedbench.workflow.tasks import Cost, Stage, Task

DESCRIBE = Stage("describe_source", libraries=("pillow",), version=4)
RECIPE = Stage("read_recipe", libraries=("torchvision", "timm"))
SCREEN = Stage("screen_loader", version=3, timed=True)
CHOOSE = Stage("choose_finalists", version=3)
TABULATE = Stage("tabulate_loaders", version=3)

_CANDIDATE = TypeAdapter(Candidate)
_UNDECIDED_ROUNDS = 2


@dataclass(frozen=True)
class LoaderStudy:
    sample: Task
    finalists: Task
    tables: Task
    recipe: Task | None
    seconds: float
    """The least length of a warm turn."""


def _worker_counts(plan: Plan, engine: str) -> list[int]:
    """The usual one, which is the nearest to a worker per core, comes first."""
    cores, given, traits = plan.site.cores, plan.config.loaders.workers, traits_of(engine)
    more = [cores + max(1, cores // 2)] if traits.exceeds_cores else []
    counts = given or [*(2**power for power in range(cores.bit_length())), cores, *more]
    ordered = sorted({max(count, traits.least_workers) for count in counts})
    return list(dict.fromkeys([min(ordered, key=lambda count: abs(count - cores)), *ordered]))


def _fits_in_memory(plan: Plan, sample: Sample) -> bool:
    """In every usual encoding, and with room to spare."""
    summary = sample.dataset.summary
    largest = max(summary.bytes, rough_bytes(parse_encoding("raw-256"), summary.count, summary.bytes))
    return largest < plan.site.memory_bytes / 2


def _tuning(plan: Plan, sample: Sample, engine: str) -> Sweep:
    config, given, small = plan.config, plan.config.loaders, _fits_in_memory(plan, sample)
    workers, sizes = _worker_counts(plan, engine), given.batch_sizes or config.by_effort(efforts.LOADER_BATCH_SIZES)
    settings = [
        (count, size)
        for size in dict.fromkeys(sizes)
        for count in (workers if size == sizes[0] or given.search == "grid" else workers[:1])
    ]
    caches = sorted(set(given.page_cache or (["warm"] if small and config.effort == "quick" else ["warm", "cold"])))
    seconds = given.seconds or config.by_effort(efforts.LOADER_SECONDS)
    turn = Turn(seconds, config.by_effort(efforts.TUNING_PREFETCHES), given.whole_epochs)
    rounds = given.repeats or config.by_effort(efforts.LOADER_REPEATS)
    # Cold passes are long, and one is enough where they will decide nothing.
    cold_rounds = 1 if small and not (given.page_cache or given.repeats) else rounds
    return Sweep(settings, caches, turn, rounds, given.repeats or _UNDECIDED_ROUNDS * rounds, cold_rounds)


def _entry(plan: Plan, sample: Sample, store: str, encoding: str, engine: str) -> PlannedCandidate:
    """Holds only the settings that reach this candidate, so that no other setting measures it again."""
    given, traits = plan.config.loaders, traits_of(engine)
    shaping = type(given)() if engine == USER else given
    options = shaping.recipe_options
    options |= {key.rpartition(".")[2]: attrgetter(key)(given) for key in traits.options} | {"seed": plan.config.seed}
    options |= {"moved": moved} if (moved := sample.dataset.source.moved) and engine != USER else {}
    hdf5 = given.hdf5.model_dump(exclude={"compression"}) if store in ("hdf5", "hdf5_packed") else {}
    function = given.baseline if engine == USER else None
    fields = {"store": store, "encoding": encoding, "engine": engine, "function": function}
    candidate = _CANDIDATE.validate_python(fields | {"options": options, "hdf5": hdf5})
    libraries = [*traits.libraries, *(STORES[store].libraries if store in STORES else ())]
    libraries += imported_libraries(function) if function else []
    functions = [function, *shaping.recipe_functions]
    code = [checksum for each in functions if each for checksum in source_digest(each)]
    code += [code_path()] if traits.renders else []
    return PlannedCandidate(candidate, list(dict.fromkeys(libraries)), code, write_options(plan.config, store))


def _field(plan: Plan, pairs: list[tuple[str, str]]) -> list[Names]:
    engines = plan.config.loaders.engines
    return [
        (store, name, engine)
        for store, name in pairs
        for engine in store_engines(store)
        if engine in engines and parse_encoding(name).family not in traits_of(engine).unreadable
    ]


def _in_place(plan: Plan, sample: Sample) -> list[Names]:
    engines = [each for each in engines_for(("indexed",)) if each in plan.config.loaders.engines]
    return [(IN_PLACE, "original", each) for each in engines if tries_in_place(plan, sample.dataset.source)]


def _reads_baseline(given: LoadersConfig) -> bool:
    return bool(given.baseline and not (given.recipe or given.transform or given.views))


def _plan_recipe(plan: Plan, sample: Sample) -> Task | None:
    given = plan.config.loaders
    if not (given.recipe or _reads_baseline(given)):
        return None
    baseline = None if given.recipe else given.baseline
    code = [
        each for function in ([baseline] if baseline else given.recipe_functions) for each in source_digest(function)
    ]
    size = sample.dataset.typical_side or given.size
    settings = RecipeSettings({} if baseline else given.recipe_options, baseline, code, size, given.timeout_s)
    return plan.add(RECIPE, "own", settings, cost=Cost(4e9, given.timeout_s))


def _problem(plan: Plan, sample: Sample, names: Names) -> str:
    given, traits = plan.config.loaders, traits_of(names[2])
    if names[0] == IN_PLACE:
        return in_place_problem(plan, sample.dataset.source)
    if sample.dataset.source.moved and (traits.compiled if names[0] == SOURCE else not traits.renders):
        return f"not measured: {names[2]} cannot deliver masks or boxes"
    own_steps = given.recipe or (_reads_baseline(given) and "engines" not in given.model_fields_set)
    if own_steps and not traits.takes_transform:
        return f"not measured: {names[2]} cannot run your augmentation"
    if missing_libraries(plan, traits.requires):
        return f"not measured: {traits.install_hint}"
    if traits.on_gpu and (not plan.site.gpus or plan.config.training.device == "cpu"):
        return f"not measured: {names[2]} needs an NVIDIA GPU"
    return "" if names[0] == SOURCE else pair_problem(plan, *names[:2])


def _plan_candidates(
    plan: Plan, sample: Sample, baseline: str, recipe: Task | None
) -> tuple[list[Task], list[Unmeasured], Task]:
    """The task of each candidate that is screened, the rows of what is not installed, and the list of stores."""
    given, (converted, stores) = plan.config.loaders, plan_conversion(plan, sample)
    needs: dict[tuple[str, str], Needs] = {
        (each.store, each.encoding): {"pack": each.pack, "references": each.parts, "recipe": recipe}
        for each in converted
    }
    field, in_place = _field(plan, list(needs)), _in_place(plan, sample)
    if not field + in_place:
        raise UserError("config key loaders.engines: none of these engines reads any of loaders.stores.")
    cost = Cost(4e9, 10 + sample.dataset.decoding_seconds(sample.most), threads=4)
    described = (
        None
        if baseline == USER and not in_place
        else plan.add(DESCRIBE, "baseline", needs={"sample": sample.task}, cost=cost)
    )
    needs[SOURCE, "original"] = {"sample": sample.task, "references": None if baseline == USER else described}
    needs[IN_PLACE, "original"] = {"sample": sample.task, "references": described, "recipe": recipe}
    # Without a copy that was read by both engines, nothing would tell what the other one does in place.
    staged = [*in_place[:1], *screened_candidates(field)] if field else in_place
    field, tasks, missing = in_place + field if tries_everything(plan.config) else staged, [], []
    for names in [*field, (SOURCE, "original", baseline)]:
        if problem := _problem(plan, sample, names):
            missing.append(Unmeasured(*names, problem))
            continue
        sweep = replace(_tuning(plan, sample, names[2]), verify=True)
        if given.search == "staged":
            sweep = replace(sweep, settings=sweep.settings[:1], most_rounds=sweep.rounds)
        settings = MeasureSettings(_entry(plan, sample, *names), sweep, given.timeout_s)
        tasks.append(add_measurement(plan, SCREEN if given.search == "staged" else TUNE, settings, needs[names[:2]]))
    return tasks, missing, stores


def _choice(plan: Plan, sample: Sample, baseline: str, memory_bytes: int) -> ChoiceSettings:
    config, given = plan.config, plan.config.loaders
    field = [*_in_place(plan, sample), *_field(plan, all_pairs(config, sample)), (SOURCE, "original", baseline)]
    field = [names for names in field if given.search == "staged" and not _problem(plan, sample, names)]
    turn = replace(_tuning(plan, sample, baseline).turn, prefetches=config.by_effort(efforts.CONFIRM_PREFETCHES))
    return ChoiceSettings(
        FinalistRules(
            count=given.finalists or config.by_effort(efforts.FINALISTS),
            limits=Limits(config.advice.disk_budget, config.advice.min_psnr),
            size=given.size,
            rival_share=0 if "engines" in given.model_fields_set else config.by_effort(efforts.RIVAL_SHARE),
            every_batch_size=bool(given.batch_sizes) or config.effort == "thorough",
            adds_augmentation=baseline == USER and not (given.transform or given.recipe),
        ),
        memory_bytes,
        [_entry(plan, sample, *names) for names in field],
        {engine: _tuning(plan, sample, engine) for engine in sorted({names[2] for names in field})},
        Rounds(
            turn,
            least=given.rounds or config.by_effort(efforts.CONFIRM_ROUNDS),
            precision=config.by_effort(efforts.CONFIRM_PRECISION),
            limit_s=0 if given.rounds else config.by_effort(efforts.CONFIRM_SECONDS),
            seed=config.seed,
        ),
        given.timeout_s,
    )


def _work(plan: Plan, sample: Sample) -> dict[str, Any]:
    given = plan.config.loaders.model_dump(exclude_none=True)
    keys = (*RECIPE_KEYS, "baseline", "whole_epochs")
    shown = {key: json.dumps(value) if isinstance(value := given.get(key), list) else value for key in keys}
    return shown | {"images": sample.dataset.summary.count, "source_bytes": sample.dataset.summary.bytes}


def plan_loaders(plan: Plan, sample: Sample) -> LoaderStudy:
    config, given = plan.config, plan.config.loaders
    source = sample.dataset.source
    baseline = USER if given.baseline else baseline_for("folder" if source.remote else source.kind)
    recipe = _plan_recipe(plan, sample)
    candidates, missing, stores = _plan_candidates(plan, sample, baseline, recipe)
    screened = add_together(plan, SCREEN if given.search == "staged" else TUNE, "candidates", candidates)
    needs: dict[str, Any] = {"screened": screened, "stores": stores, "sample": sample.task, "recipe": recipe}
    memory, sweep = round(plan.site.memory_bytes, -9) or plan.site.memory_bytes, _tuning(plan, sample, baseline)
    finalists = plan.add(CHOOSE, "finalists", _choice(plan, sample, baseline, memory), needs)
    shown = TableSettings(missing, sweep.page_cache, _work(plan, sample), config.demo, memory)
    tables = plan.add(TABULATE, "loaders", shown, needs | {"finalists": finalists})

    if given.remeasure and tables.marker.exists() and (tables.out / BUSY).exists():
        measure_again(plan, tables, SCREEN, TUNE, CONFIRM)

    plan.publish("loaders", tables, "tables/ranking.csv", "Every measured candidate at its best setting")
    plan.publish("loaders", tables, "tables/loader_fits.csv", "Fitted loader models")
    for name in ("loaders.csv", "bottlenecks.csv", "batch_times.parquet"):
        plan.publish("loaders", tables, f"tables/{name}")
    work = f"the recipe {given.recipe}" if given.recipe else f"{given.pipeline} pipeline at {given.size} pixels"
    note = f"{plan.site.machine}; {f'against {given.baseline}' if _reads_baseline(given) else work}."
    note += " All read a downloaded sample, not the bucket." * source.remote
    for name in ("throughput", "size_vs_speed", "worker_scaling", "batch_time", "bottleneck"):
        plan.figure("loaders", name, note)

    waiting = sum(not plan.settle(task) for task in candidates)
    passes = 1 + sweep.cold_rounds * ("cold" in sweep.page_cache)
    each_s = 0.5 + sweep.rounds * sweep.turn.seconds + passes * sample.most / (1000 * plan.site.cores)
    seconds = waiting * each_s * (len(sweep.settings) if given.search == "grid" else 2.5)
    if seconds > LONG_SECONDS:
        plan.estimates[screened.stage] = (
            f"Estimate: measuring {counted(waiting, 'loader')} takes about {format_seconds(seconds)}, during which "
            "the machine should do nothing else."
        )
    return LoaderStudy(sample.task, finalists, tables, recipe, sweep.turn.seconds)
