"""The threads and resources that a rule asks for, which follow the cost that was planned for each task."""

import math
from typing import Any

from feedbench.files import read_json
from feedbench.workflow.tasks import Cost, task_named

MACHINE_SHARES = 10_000
"""Locally, a timed job takes all of these and any other job one, so that nothing runs beside a timed job."""
SMALL = {"mem_mb": 2000, "runtime": 10, "machine_share": 1}
"""For the rules that fill the view."""


def _description(wildcards: Any) -> Any:
    return read_json(task_named(wildcards.key).description)


def _cost(wildcards: Any) -> Cost:
    return Cost(**_description(wildcards)["cost"])


def all_cores(wildcards: Any) -> int:
    return int(_description(wildcards)["site"]["cores"])


def planned_cores(wildcards: Any) -> int:
    return min(all_cores(wildcards), _cost(wildcards).threads)


def _mem_mb(wildcards: Any, attempt: int) -> int:
    # Asking for more than a node has would leave the job pending for ever.
    wanted = _cost(wildcards).memory_bytes * 2 ** (attempt - 1)
    return math.ceil(min(wanted, _description(wildcards)["site"]["memory_bytes"] or wanted) / 1e6)


def _runtime(wildcards: Any, attempt: int) -> int:
    return attempt * (5 + math.ceil(3 * _cost(wildcards).seconds / 60))


SHARED_MACHINE: dict[str, Any] = {"mem_mb": _mem_mb, "runtime": _runtime, "machine_share": 1}


def whole_machine(cluster: bool) -> dict[str, Any]:
    """For a timed rule. On a cluster, taking all the shares would keep every other node idle too."""
    if cluster:
        return SHARED_MACHINE | {"slurm_extra": "--exclusive", "gpu": lambda wildcards: _cost(wildcards).gpus or None}
    return SHARED_MACHINE | {"machine_share": MACHINE_SHARES}
