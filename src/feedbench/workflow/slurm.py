"""Asks Slurm how much of a node one job can be granted."""

import subprocess

from feedbench.errors import UserError


def _show(what: str) -> list[dict[str, str]]:
    command = ["scontrol", "--oneliner", "show", what]
    lines = subprocess.run(command, capture_output=True, text=True, timeout=60, check=True).stdout.splitlines()
    return [dict(word.partition("=")[::2] for word in line.split()) for line in lines]


def _grantable(node: dict[str, str], partition: dict[str, str]) -> tuple[int, int]:
    """A site may reserve cores and memory for the system, and a partition may cap what a job gets of the rest."""
    reserved_cpus = int(node.get("CoreSpecCount", 0)) * int(node.get("ThreadsPerCore", 1))
    cpus = int(node.get("CPUEfctv", int(node["CPUTot"]) - reserved_cpus))
    memory_mb = int(node["RealMemory"]) - int(node.get("MemSpecLimit", 0))
    most_cpus, most_mb = (partition.get(name, "") for name in ("MaxCPUsPerNode", "MaxMemPerNode"))
    return (
        min(cpus, int(most_cpus)) if most_cpus.isdigit() else cpus,
        min(memory_mb, int(most_mb)) if most_mb.isdigit() else memory_mb,
    )


def smallest_node(partitions: str) -> tuple[int, int]:
    """The CPUs and megabytes that every node of the partitions grants. A job that asks for more would wait for ever."""
    try:
        chosen = [
            each
            for each in _show("partitions")
            if (each["PartitionName"] in partitions.split(",") if partitions else each.get("Default") == "YES")
        ]
        sizes = [
            _grantable(node, partition)
            for node in _show("nodes")
            for partition in chosen
            if partition["PartitionName"] in node.get("Partitions", "").split(",")
        ]
        return min(cpus for cpus, _ in sizes), min(memory_mb for _, memory_mb in sizes)
    except (OSError, subprocess.SubprocessError, ValueError, KeyError):
        raise UserError(
            f"Slurm does not tell the size of a node in {partitions or 'the default partition'}; set slurm_partition, "
            "or node_cores and node_memory_mb, under default-resources in the profile."
        ) from None
