"""Plans the filter and the worker statistics."""

from feedbench.datasets.planning import Dataset
from feedbench.workflow.plan import Plan
from feedbench.workflow.stages import Task


def plan_annotations(plan: Plan, dataset: Dataset | None) -> Task | None:
    """Returns the task that holds not_selected.npy, if there are annotations."""
    return None
