"""Finds out where the jobs will run: on this machine, or on the nodes that a cluster profile describes."""

import os
from pathlib import Path
from typing import Any

import feedbench
from feedbench.config import Config
from feedbench.errors import UserError
from feedbench.measuring import hardware
from feedbench.workflow.digests import fingerprint
from feedbench.workflow.planner import Site
from feedbench.workflow.stages import CACHE


def _profile_values(workflow: Any) -> dict[str, Any]:
    """A profile's own `config` is lost when the user passes --config, so the nodes are described in its resources."""
    resources = workflow.resource_settings.default_resources or {}
    return {name: resource.value for name, resource in resources.items() if name.startswith("node_")}


def on_a_cluster(workflow: Any) -> bool:
    return bool(_profile_values(workflow))


def find_site(workflow: Any, config: Config, environment: Path) -> Site:
    cache_dir = str(config.cache_dir if config.cache_dir not in (None, CACHE.absolute()) else CACHE)
    conda = any(method.name == "CONDA" for method in workflow.deployment_settings.deployment_method)
    if conda:
        _lend_the_package()
    deployed = fingerprint(environment) if conda else None
    nodes = _profile_values(workflow)
    if not nodes:
        cores, gpus, memory = hardware.usable_cores(), hardware.gpu_count(), hardware.usable_memory_bytes()
        return Site(config.machine or hardware.machine_label(), cores, gpus, memory, cache_dir, deployed)
    if not nodes.get("node_cores") or not nodes.get("node_memory_mb"):
        raise UserError(
            "the cluster profile must give node_cores and node_memory_mb under default-resources: what `sinfo -o "
            "'%P %c %m'` shows for your partition. See docs/cluster.md."
        )
    cores = int(nodes["node_cores"])
    machine = config.machine or f"{nodes.get('node_label', 'cluster node')}, {cores} cores"
    return Site(
        machine, cores, int(nodes.get("node_gpus", 0)), int(nodes["node_memory_mb"]) * 10**6, cache_dir, deployed
    )


def _lend_the_package() -> None:
    """The rules' environment holds the libraries but not feedbench. A link lends it that one package of ours."""
    link = (CACHE / "package" / "feedbench").absolute()
    link.parent.mkdir(parents=True, exist_ok=True)
    link.unlink(missing_ok=True)
    link.symlink_to(Path(feedbench.__file__).parent)
    os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, [str(link.parent), os.environ.get("PYTHONPATH")]))
