"""Finds out where the jobs will run: on this machine, or on the nodes that a cluster profile describes."""

import os
from dataclasses import replace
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


def local_site(config: Config) -> Site:
    cache_dir = str(config.cache_dir if config.cache_dir not in (None, CACHE.absolute()) else CACHE)
    gpus = hardware.gpu_models()
    return Site(
        machine=config.machine or hardware.machine_label(),
        cores=hardware.usable_cores(),
        gpus=len(gpus),
        memory_bytes=hardware.usable_memory_bytes(),
        cache_dir=cache_dir,
        gpu_model=", ".join(dict.fromkeys(gpus)),
        identity=identity_of(CACHE) if cache_dir != str(CACHE) else "",
    )


def find_site(workflow: Any, config: Config, environment: Path) -> Site:
    site = local_site(config)
    if any(method.name == "CONDA" for method in workflow.deployment_settings.deployment_method):
        _lend_the_package()
        site = replace(site, environment=fingerprint(environment))
    if not on_a_cluster(workflow):
        return site
    nodes = _profile_values(workflow)
    partition = nodes.get("slurm_partition", "")
    cores, memory = _whole(nodes, "node_cores"), _whole(nodes, "node_memory_mb")
    if not cores or not memory:
        least_cores, least_memory = smallest_node(partition)
        cores, memory = cores or least_cores, memory or least_memory
    machine = config.machine or f"{nodes.get('node_label') or partition or 'cluster'} node, {cores} cores"
    gpus = _whole(nodes, "node_gpus")
    return replace(site, machine=machine, cores=cores, gpus=gpus, memory_bytes=memory * 10**6, gpu_model="")


def _lend_the_package() -> None:
    """The rules' environment holds the libraries but not feedbench. A link lends it that one package of ours."""
    link = (CACHE / "package" / "feedbench").absolute()
    link.parent.mkdir(parents=True, exist_ok=True)
    link.unlink(missing_ok=True)
    link.symlink_to(Path(feedbench.__file__).parent)
    os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, [str(link.parent), os.environ.get("PYTHONPATH")]))
