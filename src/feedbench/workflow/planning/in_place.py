"""Plans reading the source where it lies: whether that can be done, and the files that the line to paste names."""

from dataclasses import fields
from typing import Any

from feedbench.loading.folders.rules import Rules
from feedbench.preparing.encoding.settings import FILES
from feedbench.preparing.in_place import FILE_SOURCES, LEFT_OUT
from feedbench.preparing.sources.protocol import Source
from feedbench.settings import as_plain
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
    if (source.masks or source.boxes) and listing_keys(source) is None:
        return "not measured: in_place finds masks and boxes only for a folder whose labels are its folders' names"
    return ""


def tries_in_place(plan: Plan, source: Source) -> bool:
    """If it is named, a row says why it cannot run."""
    stores = plan.config.loaders.stores
    return IN_PLACE in stores if stores else not in_place_problem(plan, source)


def listing_keys(source: Source) -> dict[str, Any] | None:
    """The argument `source` with which `open_loader` lists this folder as the audit did. None if it cannot."""
    bare, rules = Source("folder", source.path, source.max_pixels), [each.name for each in fields(Rules)]
    given = {key: value for key, value in as_plain(source).items() if value != as_plain(bare)[key]}
    for ignored in ("keep", "text_encoding"):
        given.pop(ignored, None)
    return given if given.keys() <= set(rules) else None


def plan_in_place(plan: Plan, dataset: Dataset, filtered: Task | None) -> None:
    if problem := in_place_problem(plan, dataset.source).removeprefix("not measured: "):
        plan.skipped[IN_PLACE] = problem
    elif not tries_in_place(plan, dataset.source):
        plan.skipped[IN_PLACE] = "it is not among loaders.stores"
    else:
        needs = {"listing": dataset.listing, "manifest": dataset.manifest, "filter": filtered}
        task = plan.add(LIST, "samples", dataset.source, needs, table_cost(dataset.summary.count))
        for name in (FILES,) if listing_keys(dataset.source) is None else (LEFT_OUT, FILES):
            plan.publish(IN_PLACE, task, name)
