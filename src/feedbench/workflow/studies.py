"""Plans every study that the configuration has input for, and connects them."""

from feedbench.annotations.planning import plan_annotations
from feedbench.config import Config
from feedbench.datasets.planning import plan_dataset, plan_sample
from feedbench.layouts.planning import plan_layouts
from feedbench.network.planning import plan_network
from feedbench.training.planning import plan_training
from feedbench.workflow.plan import Plan
from feedbench.workflow.planner import Site


def make_plan(config: Config, site: Site) -> Plan:
    plan = Plan(config, site)
    dataset = plan_dataset(plan)
    filtered = plan_annotations(plan, dataset)
    sample = plan_sample(plan, dataset, filtered) if dataset else None
    plan_layouts(plan, sample)
    plan_training(plan)
    plan_network(plan)
    return plan
