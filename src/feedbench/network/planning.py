"""Plans the network study."""

from feedbench.workflow.plan import Plan
from feedbench.workflow.stages import Task


def plan_network(plan: Plan) -> Task | None:
    return None
