"""What the checkpoint plans once the finalists are known: packs for new combinations, the tuning and the confirming."""

from collections.abc import Sequence
from dataclasses import replace

from feedbench.preparing.encoding.settings import PackSettings
from feedbench.studies.loaders.baselines import traits_of
from feedbench.studies.loaders.runs import CandidateTask
from feedbench.studies.loaders.settings import (
    ChoiceSettings,
    ConfirmSettings,
    Finalist,
    MeasureSettings,
    PlannedCandidate,
)
from feedbench.studies.loaders.trial import OWN_FILES
from feedbench.workflow.members import Member, Members, add_together
from feedbench.workflow.planner import Needs, Planner, closure, cost_of, needs_of, settings_of
from feedbench.workflow.planning.convert import add_pack
from feedbench.workflow.tasks import Cost, Stage, Task

TUNE = Stage("tune_loader", version=3, timed=True)
CONFIRM = Stage("confirm_finalists", version=3, timed=True)


def measure_again(planner: Planner, result: Task, *stages: Stage) -> None:
    """Clears the timings of these stages that led to the result."""
    for task in closure([result]):
        if task.stage in [stage.name for stage in stages]:
            planner.reject(task)


def add_measurement(planner: Planner, stage: Stage, settings: MeasureSettings, needs: Needs) -> Task:
    """One candidate's task, which a job does together with others."""
    candidate, sweep = settings.entry.candidate, settings.sweep
    workers, batch_size = map(max, zip(*sweep.settings, strict=True))
    memory = 3e9 + 1.5e8 * workers + 15 * workers * batch_size * candidate.options.get("size", 224) ** 2
    each_s = 5 + sweep.most_rounds * (1 + sweep.turn.seconds) + 5 * sweep.cold_rounds * ("cold" in sweep.page_cache)
    cost = Cost(memory, 10 + len(sweep.settings) * each_s, gpus=int(traits_of(candidate.engine).on_gpu))
    return planner.add(stage, "-".join(candidate.names.values()), settings, needs, cost, settings.entry.libraries)


def candidate_tasks(members: Sequence[Member[MeasureSettings]]) -> list[CandidateTask]:
    return [
        CandidateTask(
            each.settings,
            each.optional_input("pack") or each.input("sample"),
            each.inputs("references"),
            each.result,
            each.optional_input("recipe"),
        )
        for each in members
    ]


def _needs(planner: Planner, entry: PlannedCandidate, screened: Sequence[Task]) -> Needs:
    """Those of a screened candidate with the same encoding, with a new pack unless it also has the same store."""
    wanted, alike = entry.candidate, {}
    for task in screened:
        if (known := settings_of(task, MeasureSettings).entry.candidate).encoding == wanted.encoding:
            alike[known.store] = needs_of(task)
    if wanted.store in alike:
        return alike[wanted.store]
    other = next(needs for store, needs in alike.items() if store not in OWN_FILES)
    settings, (sample,) = PackSettings(wanted.store, wanted.encoding, entry.write), needs_of(other["pack"][0])["sample"]
    return other | {"pack": [add_pack(planner, settings, sample, other["references"], cost_of(other["pack"][0]))]}


def plan_tuning(planner: Planner, choice: ChoiceSettings, finalists: Sequence[Finalist], screening: Task) -> Task:
    """The task that tunes the finalists. After a grid search, that is the one that has run already."""
    if not choice.sweeps:
        return screening
    screened, members = settings_of(screening, Members).tasks, []
    entries = {tuple(entry.candidate.names.values()): entry for entry in choice.field}
    for each in finalists:
        entry = entries[each.store, each.encoding, each.engine]
        sweep = replace(choice.sweeps[each.engine], page_cache=[each.page_cache], verify=not each.screened)
        if not (each.leads or choice.rules.every_batch_size):
            sweep = replace(sweep, settings=[own for own in sweep.settings if own[1] == sweep.settings[0][1]])
        settings = MeasureSettings(entry, replace(sweep, cold_rounds=sweep.rounds), choice.timeout_s)
        members.append(add_measurement(planner, TUNE, settings, _needs(planner, entry, screened)))
    return add_together(planner, TUNE, "finalists", members)


def plan_confirming(planner: Planner, choice: ChoiceSettings, finalists: Sequence[Finalist], tuned: Task) -> Task:
    """The one task that times all finalists side by side."""
    rounds = choice.confirm
    seconds = 60 + 2 * rounds.limit_s + len(finalists) * (10 + rounds.least * (2 + rounds.turn.seconds))
    needs: Needs = {"tuned": tuned, "packs": needs_of(tuned).get("pack")}
    settings = ConfirmSettings(list(finalists), rounds, choice.timeout_s)
    return planner.add(CONFIRM, "finalists", settings, needs, replace(cost_of(tuned), seconds=seconds))
