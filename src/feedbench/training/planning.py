"""Plans the training study."""

from feedbench.workflow.plan import Plan
from feedbench.workflow.stages import Task


def plan_training(plan: Plan) -> Task | None:
    return None
