"""Plans every study that the configuration has input for, and connects them."""

from feedbench.advice.planning import plan_advice
from feedbench.annotations.planning import plan_annotations
from feedbench.config import Config
from feedbench.datasets.planning import plan_dataset, plan_sample
from feedbench.export.planning import plan_export
from feedbench.layouts.planning import plan_layouts
from feedbench.loaders.planning import plan_loaders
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
    training, network = plan_training(plan), plan_network(plan)
    if sample:
        loaders = plan_loaders(plan, sample)
        plan_export(plan, sample.dataset, filtered, loaders.tables, plan_advice(plan, loaders, training, network))
    return plan
