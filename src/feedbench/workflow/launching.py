"""What happens when Snakemake starts one of our jobs on this machine."""

import os
import sys
from collections.abc import Callable
from pathlib import Path
from types import SimpleNamespace
from typing import Any

from snakemake.exceptions import WorkflowError

from feedbench.workflow.fork_server import ForkServer, ScriptCall
from feedbench.workflow.resources import MACHINE_SHARES


def start_fork_server(workflow: Any) -> ForkServer | None:
    """Only where a fork is safe and runs the same code as a new interpreter would.

    macOS's libraries do not survive a fork, and a workflow that uses ours as a module may have started anything.
    """
    own = workflow.modifier.is_main_snakefile() and not workflow.deployment_settings.deployment_method
    return ForkServer() if own and sys.platform == "linux" and not workflow.output_settings.dryrun else None


def take_over(rule: Any, server: ForkServer | None, prepare: Callable[[], None]) -> None:
    """Each local job of the rule calls `prepare` first, and then has its script forked if there is a `server`."""
    usual, script = rule.run_func, Path(str(rule.basedir), rule.script or "")

    def run(*arguments: Any) -> None:
        prepare()
        if not (server and script.is_file()):
            usual(*arguments)
            return
        inputs, output, params, _, threads, resources, log = arguments[:7]
        snakemake = SimpleNamespace(
            input=inputs, output=output, params=params, threads=threads, log=log, rule=rule.name
        )
        environment = {**os.environ, "TMPDIR": resources.tmpdir}
        if code := server.run(ScriptCall(script, snakemake, environment, resources.machine_share == MACHINE_SHARES)):
            cause = f"was ended by signal {-code}" if code < 0 else "failed"
            raise WorkflowError(f"{rule.name} {cause}; its log is {log[0]}.")

    rule.run_func = run
