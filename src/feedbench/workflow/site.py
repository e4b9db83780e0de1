"""Finds out where the jobs will run: on this machine, or on the nodes that a cluster profile describes."""

import os
from pathlib import Path
from typing import Any

import feedbench
from feedbench.digests import fingerprint
from feedbench.errors import UserError
from feedbench.measuring import hardware
from feedbench.workflow.config import Config
from feedbench.workflow.owner import identity_of
from feedbench.workflow.planner import Site
from feedbench.workflow.slurm import smallest_node
from feedbench.workflow.tasks import CACHE


def _profile_values(workflow: Any) -> dict[str, str]:
    """A profile's own `config` is lost when the user passes --config, so the nodes are described in its resources."""
    resources = workflow.resource_settings.default_resources or {}
    # Snakemake makes a function of any value that is not an integer, so the value is taken as it was written.
    return {
        name: os.path.expandvars(str(resource.raw)).strip("'\"")
        for name, resource in resources.items()
        if name.startswith(("node_", "slurm_part")) and resource.raw is not None
    }


def _whole(nodes: dict[str, str], name: str) -> int:
    if not nodes.get(name, "0").isdigit():
        raise UserError(f'the profile\'s {name} under default-resources is "{nodes[name]}"; expected a whole number.')
    return int(nodes.get(name, 0))


def on_a_cluster(workflow: Any) -> bool:
    return "node_cores" in _profile_values(workflow)


def find_site(workflow: Any, config: Config, environment: Path) -> Site:
    cache_dir = str(config.cache_dir if config.cache_dir not in (None, CACHE.absolute()) else CACHE)
    identity = identity_of(CACHE) if cache_dir != str(CACHE) else ""
    conda = any(method.name == "CONDA" for method in workflow.deployment_settings.deployment_method)
    if conda:
        _lend_the_package()
    deployed = fingerprint(environment) if conda else None
    nodes = _profile_values(workflow)
    if not on_a_cluster(workflow):
        cores, gpus, memory = hardware.usable_cores(), hardware.gpu_models(), hardware.usable_memory_bytes()
        machine = config.machine or hardware.machine_label()
        return Site(machine, cores, len(gpus), memory, cache_dir, deployed, ", ".join(dict.fromkeys(gpus)), identity)
    partition = nodes.get("slurm_partition", "")
    cores, memory = _whole(nodes, "node_cores"), _whole(nodes, "node_memory_mb")
    if not cores or not memory:
        least_cores, least_memory = smallest_node(partition)
        cores, memory = cores or least_cores, memory or least_memory
    machine = config.machine or f"{nodes.get('node_label') or partition or 'cluster'} node, {cores} cores"
    return Site(machine, cores, _whole(nodes, "node_gpus"), memory * 10**6, cache_dir, deployed, "", identity)


def _lend_the_package() -> None:
    """The rules' environment holds the libraries but not feedbench. A link lends it that one package of ours."""
    link = (CACHE / "package" / "feedbench").absolute()
    link.parent.mkdir(parents=True, exist_ok=True)
    link.unlink(missing_ok=True)
    link.symlink_to(Path(feedbench.__file__).parent)
    os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, [str(link.parent), os.environ.get("PYTHONPATH")]))
