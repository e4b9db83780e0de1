"""Plans every study that the configuration has input for, and connects them."""

from feedbench.workflow.config import Config
from feedbench.workflow.plan import Plan
from feedbench.workflow.planner import Site
from feedbench.workflow.planning.advice import plan_advice
from feedbench.workflow.planning.annotations import plan_annotations
from feedbench.workflow.planning.bucket import plan_bucket
from feedbench.workflow.planning.dataset import estimate_export_download, plan_dataset, plan_sample
from feedbench.workflow.planning.export import plan_export
from feedbench.workflow.planning.in_place import plan_in_place
from feedbench.workflow.planning.layouts import plan_layouts
from feedbench.workflow.planning.loaders import plan_loaders
from feedbench.workflow.planning.network import plan_network
from feedbench.workflow.planning.training import plan_training


def make_plan(config: Config, site: Site) -> Plan:
    plan = Plan(config, site)
    dataset = plan_dataset(plan)
    filtered = plan_annotations(plan, dataset)
    sample = plan_sample(plan, dataset, filtered) if dataset else None
    plan_layouts(plan, sample)
    training, network = plan_training(plan), plan_network(plan)
    if sample:
        plan_in_place(plan, sample.dataset, filtered)
        loaders = plan_loaders(plan, sample)
        answer = plan_advice(plan, sample.dataset, loaders, training, network, plan_bucket(plan, sample))
        plan_export(plan, sample.dataset, filtered, loaders.tables, answer)
        estimate_export_download(plan, sample.dataset)
    return plan
