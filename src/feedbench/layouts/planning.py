"""Plans the HDF5 layout study."""

from feedbench.datasets.planning import Sample
from feedbench.workflow.plan import Plan


def plan_layouts(plan: Plan, sample: Sample | None) -> None:
    return None
