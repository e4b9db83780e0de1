"""What the Snakefile and the rules call. Snakemake's objects are passed in, never imported."""

import atexit
import logging
import math
import re
import shutil
import sys
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, NoReturn

from feedbench.errors import UserError
from feedbench.files import read_json
from feedbench.measuring.processes import remove_openmp_leftovers
from feedbench.workflow import owner
from feedbench.workflow.config import Config, load_config
from feedbench.workflow.jobs import ERRORS
from feedbench.workflow.markers import read_marker
from feedbench.workflow.plan import Plan
from feedbench.workflow.planner import Site, needs_of
from feedbench.workflow.planning.run import make_plan
from feedbench.workflow.site import find_site, on_a_cluster
from feedbench.workflow.summary import summarise
from feedbench.workflow.tasks import CACHE, STAGES, Cost, Stage, Task
from feedbench.workflow.view import remove_outdated, write_stamps

TARGETS = ("audit", "annotations", "convert", "loaders", "layouts", "training", "network", "advice")
WHOLE_MACHINE = 10_000
_LOCAL_KINDS = ("local", "checkpoint")


def _is_news(record: logging.LogRecord) -> bool:
    return not re.fullmatch(r"Select jobs to execute\.\.\.|Execute \d+ jobs\.\.\.", str(record.msg))


def refuse(message: object) -> NoReturn:
    """Ends the run with one line. Snakemake would wrap an exception in a traceback."""
    sys.exit(f"feedbench: error: {message}")


class Wiring:
    def __init__(self, workflow: Any, config: Mapping[str, Any], checkpoints: Any, environment: Path) -> None:
        self._checkpoints = checkpoints
        self._workflow = workflow
        self.submitting: bool = workflow.is_main_process
        self.cluster = on_a_cluster(workflow)
        self.stages = list(STAGES.values())
        if not self.submitting:
            # A cluster job finds all that it needs in its settings.json, so it lists and plans nothing.
            self.plan = Plan(Config(), Site("", 1, 0, 0))
            return
        logging.getLogger("snakemake.logging").addFilter(_is_news)
        try:
            settings = load_config(config)
            owner.claim(CACHE.absolute())
            self.plan = make_plan(settings, find_site(workflow, settings, environment))
            write_stamps(self.plan)
        except UserError as error:
            refuse(error)
        except OSError as error:
            refuse(f"{error.filename or CACHE}: {error.strerror}.")
        if workflow.modifier.is_main_snakefile():
            logging.getLogger("snakemake.logging").addFilter(self._summarise_when_idle)
        if not self.cluster:
            owner.own_local_jobs()
            # `threads` alone does not keep jobs apart when --cores and --jobs are both given.
            workflow.register_resource("machine_share", WHOLE_MACHINE)

    def _summarise_when_idle(self, record: logging.LogRecord) -> bool:
        """Snakemake calls no handler when it has nothing to do, but the user still came for the answer."""
        if str(record.msg).startswith("Nothing to be done") and not self._workflow.dryrun:
            atexit.register(print, summarise(self.plan))
        return True

    def wait_for(self, task: Task) -> list[str]:
        """The task's marker and, once a checkpoint has run, those of the tasks that it spawned."""
        if STAGES[task.stage].kind != "checkpoint":
            return [str(task.marker)]
        if self.submitting:
            getattr(self._checkpoints, task.stage).get(key=task.key)
        marker = read_marker(task)
        return [str(each.marker) for each in (task, *(marker.spawned_tasks() if marker else []))]

    def inputs(self, stage: Stage) -> Callable[[Any], list[str]]:
        def markers(wildcards: Any) -> list[str]:
            if estimate := self.plan.estimates.pop(stage.name, None):
                print(estimate, file=sys.stderr)
            needs = needs_of(Task(stage.name, wildcards.key))
            return list(
                dict.fromkeys(path for group in needs.values() for task in group for path in self.wait_for(task))
            )

        return markers

    def is_local(self, stage: Stage) -> bool:
        return stage.kind in _LOCAL_KINDS

    def threads(self, stage: Stage) -> Callable[[Any], int]:
        def count(wildcards: Any) -> int:
            description = read_json(Task(stage.name, wildcards.key).description)
            cores: int = description["site"]["cores"]
            return cores if stage.kind == "timed" else min(cores, description["cost"]["threads"])

        return count

    def resources(self, stage: Stage) -> dict[str, Any]:
        def cost(wildcards: Any) -> Cost:
            return Cost(**read_json(Task(stage.name, wildcards.key).description)["cost"])

        def mem_mb(wildcards: Any, attempt: int) -> int:
            # Asking for more than a node has would leave the job pending for ever.
            wanted = cost(wildcards).memory_bytes * 2 ** (attempt - 1)
            return math.ceil(min(wanted, self.plan.site.memory_bytes or wanted) / 1e6)

        resources: dict[str, Any] = {
            "mem_mb": mem_mb,
            "runtime": lambda wildcards, attempt: attempt * (5 + math.ceil(3 * cost(wildcards).seconds / 60)),
            "machine_share": WHOLE_MACHINE if stage.kind == "timed" and not self.cluster else 1,
        }
        if self.cluster and stage.kind == "timed":
            resources |= {"slurm_extra": "--exclusive", "gpu": lambda wildcards: cost(wildcards).gpus or None}
        return resources

    def target(self, *names: str) -> Callable[[Any], list[str]]:
        """An input function for the files of these targets, which explains a target that has none."""

        def files(_: Any) -> list[str]:
            for name in names:
                if not self.plan.files_of(name):
                    refuse(f"nothing to make for {name}: {self.plan.skipped.get(name, 'it has no input')}.")
            return [str(self.plan.view / path) for name in names for path in self.plan.files_of(name)]

        return files

    def export(self, _: Any) -> list[str]:
        if self.plan.export is None:
            refuse(f"nothing to export: {self.plan.skipped.get('export')}.")
        return self.wait_for(self.plan.export)

    def on_start(self) -> None:
        shutil.rmtree(ERRORS, ignore_errors=True)
        remove_outdated(self.plan)

    def on_success(self) -> None:
        remove_openmp_leftovers()
        print(summarise(self.plan), flush=True)

    def on_error(self) -> None:
        remove_openmp_leftovers()
        for cause in dict.fromkeys(file.read_text(encoding="utf-8") for file in sorted(ERRORS.glob("*.txt"))):
            print(f"feedbench: error: {cause}", file=sys.stderr)
