"""Plans reading the source where it lies: whether that can be done, and the files that the line to paste names."""

from dataclasses import replace

from feedbench.preparing.encoding.settings import FILES
from feedbench.preparing.in_place import FILE_SOURCES, LEFT_OUT
from feedbench.preparing.sources.protocol import Source
from feedbench.studies.loaders.trial import IN_PLACE
from feedbench.workflow.plan import Plan
from feedbench.workflow.planning.dataset import Dataset, table_cost
from feedbench.workflow.tasks import Stage, Task

LIST = Stage("list_in_place")


def in_place_problem(plan: Plan, source: Source) -> str:
    if source.remote or source.kind not in FILE_SOURCES:
        return "not measured: in_place reads only a folder or a table of picture files on a disk"
    if source.alpha is not None or source.range or source.max_pixels > type(plan.config.source)().max_pixels:
        return "not measured: in_place does not follow source.alpha, source.range or a higher source.max_pixels"
    return ""


def tries_in_place(plan: Plan, source: Source) -> bool:
    """If it is named, a row says why it cannot run."""
    stores = plan.config.loaders.stores
    return IN_PLACE in stores if stores else not in_place_problem(plan, source)


def plain_folder(source: Source) -> str | None:
    """The source, if it is a folder that no key of the config helps to list."""
    plain = replace(source, keep=[], text_encoding=None) == Source("folder", source.path, source.max_pixels)
    return source.path if plain else None


def plan_in_place(plan: Plan, dataset: Dataset, filtered: Task | None) -> None:
    if problem := in_place_problem(plan, dataset.source).removeprefix("not measured: "):
        plan.skipped[IN_PLACE] = problem
    elif not tries_in_place(plan, dataset.source):
        plan.skipped[IN_PLACE] = "it is not among loaders.stores"
    else:
        needs = {"listing": dataset.listing, "manifest": dataset.manifest, "filter": filtered}
        task = plan.add(LIST, "samples", dataset.source, needs, table_cost(dataset.summary.count))
        for name in (LEFT_OUT, FILES) if plain_folder(dataset.source) else (FILES,):
            plan.publish(IN_PLACE, task, name)
