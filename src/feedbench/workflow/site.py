"""Finds out where the jobs will run: on this machine, or on the nodes that a cluster profile describes."""

import os
import subprocess
from pathlib import Path
from typing import Any

import feedbench
from feedbench.digests import fingerprint
from feedbench.errors import UserError
from feedbench.measuring import hardware
from feedbench.workflow.config import Config
from feedbench.workflow.planner import Site
from feedbench.workflow.tasks import CACHE


def _profile_values(workflow: Any) -> dict[str, Any]:
    """A profile's own `config` is lost when the user passes --config, so the nodes are described in its resources."""
    resources = workflow.resource_settings.default_resources or {}
    return {name: resource.value for name, resource in resources.items() if name.startswith(("node_", "slurm_part"))}


def on_a_cluster(workflow: Any) -> bool:
    return "node_cores" in _profile_values(workflow)


def find_site(workflow: Any, config: Config, environment: Path) -> Site:
    cache_dir = str(config.cache_dir if config.cache_dir not in (None, CACHE.absolute()) else CACHE)
    conda = any(method.name == "CONDA" for method in workflow.deployment_settings.deployment_method)
    if conda:
        _lend_the_package()
    deployed = fingerprint(environment) if conda else None
    nodes = _profile_values(workflow)
    if not on_a_cluster(workflow):
        cores, gpus, memory = hardware.usable_cores(), hardware.gpu_models(), hardware.usable_memory_bytes()
        machine = config.machine or hardware.machine_label()
        return Site(machine, cores, len(gpus), memory, cache_dir, deployed, ", ".join(dict.fromkeys(gpus)))
    partition = str(nodes.get("slurm_partition") or "")
    cores, memory = int(nodes.get("node_cores") or 0), int(nodes.get("node_memory_mb") or 0)
    if not cores or not memory:
        least_cores, least_memory = _smallest_node(partition)
        cores, memory = cores or least_cores, memory or least_memory
    machine = config.machine or f"{nodes.get('node_label') or partition or 'cluster'} node, {cores} cores"
    return Site(machine, cores, int(nodes.get("node_gpus", 0)), memory * 10**6, cache_dir, deployed)


def _smallest_node(partition: str) -> tuple[int, int]:
    """The CPUs and megabytes that every node of the partition has. A job that asks for more would wait for ever."""
    command = [
        "sinfo",
        "--noheader",
        "--exact",
        "--format",
        "%P %c %m",
        *(["--partition", partition] if partition else []),
    ]
    try:
        listed = subprocess.run(command, capture_output=True, text=True, timeout=60, check=True).stdout
        nodes = [line.split() for line in listed.splitlines()]
        nodes = [node for node in nodes if partition or node[0].endswith("*")]
        return min(int(node[1]) for node in nodes), min(int(node[2]) for node in nodes)
    except (OSError, subprocess.SubprocessError, ValueError):
        raise UserError(
            f"sinfo does not tell the size of a node in {partition or 'the default partition'}; set slurm_partition, "
            "or node_cores and node_memory_mb, under default-resources in the profile."
        ) from None


def _lend_the_package() -> None:
    """The rules' environment holds the libraries but not feedbench. A link lends it that one package of ours."""
    link = (CACHE / "package" / "feedbench").absolute()
    link.parent.mkdir(parents=True, exist_ok=True)
    link.unlink(missing_ok=True)
    link.symlink_to(Path(feedbench.__file__).parent)
    os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, [str(link.parent), os.environ.get("PYTHONPATH")]))
