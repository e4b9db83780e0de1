"""What the Snakefile and the rules call."""

import atexit
import gc
import logging
import shutil
import sys
import threading
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import Any, NoReturn

from snakemake.io import ancient

from feedbench.errors import UserError
from feedbench.files import disk_full
from feedbench.measuring.processes import remove_openmp_leftovers
from feedbench.presenting.summary import removal_notice, summarise
from feedbench.terminal import escape_the_unprintable
from feedbench.workflow import owner
from feedbench.workflow.config import Config, load_config
from feedbench.workflow.edges import DriftError, Edge, Edges, Shown, figure_of, stage_of
from feedbench.workflow.jobs import ERRORS
from feedbench.workflow.launching import start_fork_server, take_over
from feedbench.workflow.markers import read_marker
from feedbench.workflow.outcomes import errors_of, outcome_of
from feedbench.workflow.plan import Plan
from feedbench.workflow.planner import Site, needs_of, reads_of
from feedbench.workflow.planning.run import make_plan
from feedbench.workflow.progress import Progress
from feedbench.workflow.resources import MACHINE_SHARES
from feedbench.workflow.site import find_site, on_a_cluster
from feedbench.workflow.tasks import CACHE, RESULTS, Task, task_named
from feedbench.workflow.view import adopt_stamps, propose_stamps, refuse_to_replace_by_the_demo, stamp_of


def refuse(message: object) -> NoReturn:
    """Ends the run with one line. Snakemake would wrap an exception in a traceback."""
    sys.exit(f"feedbench: error: {message}")


class Wiring:
    def __init__(self, workflow: Any, config: Mapping[str, Any], checkpoints: Any, environment: Path) -> None:
        escape_the_unprintable()
        self._checkpoints = checkpoints
        self._workflow = workflow
        self.submitting: bool = workflow.is_main_process
        self.cluster = on_a_cluster(workflow)
        if not self.submitting:
            # A cluster job finds all that it needs in its settings.json, so it lists and plans nothing.
            self.plan = Plan(Config(), Site("", 1, 0, 0))
            return
        atexit.register(gc.freeze)  # Collecting all modules at the exit takes a tenth of a short run.
        self._server, self._held = start_fork_server(workflow), ExitStack()
        atexit.register(self._held.close)
        try:
            settings = load_config(config)
            self._held.enter_context(owner.owning(CACHE.absolute()))
            refuse_to_replace_by_the_demo(settings)
            self.plan = make_plan(settings, find_site(workflow, settings, environment))
        except UserError as error:
            refuse(error)
        except OSError as error:
            refuse(f"{error.filename or CACHE}: {error.strerror}.")
        shutil.rmtree(ERRORS, ignore_errors=True)
        self._removed: list[str] | None = None
        self._adopting = threading.Lock()
        # A workflow that uses ours as a module keeps its own way of showing progress.
        if workflow.modifier.is_main_snakefile():
            logging.getLogger("snakemake.logging").addFilter(Progress(workflow))
            logging.getLogger("snakemake.logging").addFilter(self._summarise_when_idle)
        if not self.cluster:
            owner.own_local_jobs()
            # `threads` alone does not keep jobs apart when --cores and --jobs are both given.
            workflow.register_resource("machine_share", MACHINE_SHARES)

    def _summarise_when_idle(self, record: logging.LogRecord) -> bool:
        """Snakemake calls no handler when it has nothing to do, but the user still came for the answer."""
        if str(record.msg).startswith("Nothing to be done") and not self._workflow.dryrun:
            atexit.register(print, self._summary())
        return True

    def _summary(self) -> str:
        return summarise(outcome_of(self.plan, self._removed or [], self._workflow.dag_settings.targets))

    def wait_for(self, task: Task) -> list[str]:
        """The task's marker and, once a checkpoint has run, those of the tasks that it spawned."""
        if task.stage not in self.edges.checkpoints:
            return [str(task.marker)]
        if self.submitting:
            getattr(self._checkpoints, task.stage).get(key=task.key)
        marker = read_marker(task)
        return [str(each.marker) for each in (task, *(marker.spawned_tasks() if marker else []))]

    def needs(self, role: str, *producers: Any) -> Edge:
        """A rule's input: the tasks that were planned under `role`, all of which these rules must make."""
        return Edge(role, tuple(stage_of(rule) or "" for rule in producers), self._markers)

    def _markers(self, key: str, role: str) -> list[str]:
        task = task_named(key)
        if estimate := self.plan.estimates.pop(task.stage, None):
            print(estimate, file=sys.stderr)
        needed = [path for need in needs_of(task).get(role, []) for path in self.wait_for(need)]
        # What a checkpoint spawns was not there to be checked when the plan was.
        self.edges.check(task)
        # A newer input that the digest leaves out is no reason to run again.
        return list(dict.fromkeys(needed)) + [ancient(str(need.marker)) for need in reads_of(task).get(role, [])]

    def shown(self, path: str) -> Shown:
        """A figure's input: a file that the plan publishes under results/<name>/."""
        return Shown(path, lambda path: str(self.plan.view / path) if path in self.plan.published else [])

    def figure(self, name: str) -> Callable[[Any], str]:
        """A figure's input: its stamp, which holds its footnote and changes when its tables' origins do."""

        def stamp(_: Any) -> str:
            if name not in self.plan.figures:
                refuse(f"fig_{name} cannot be drawn, as this configuration has no input for its study.")
            return str(stamp_of(self.plan, f"figures/{name}.png"))

        return stamp

    def caption(self, name: str) -> Callable[[Any], str]:
        """The docstring of a figure's rule, for Snakemake's own report."""
        return lambda _: self.plan.figures[name].caption

    def connect(self) -> None:
        """Called below the last rule: checks the plan against the rules, and brings the view's stamps up to date."""
        self.edges = Edges(self._workflow.rules)
        if not self.submitting:
            return
        for rule in self._workflow.rules:
            if rule.output and str(rule.output[0]).startswith((f"{CACHE}/", f"{self.plan.view}/")):
                take_over(rule, self._server, self._adopt_view)
            if (name := figure_of(rule)) in self.plan.figures:
                paths = [each.path for each in rule.input if isinstance(each, Shown)]
                tables = tuple(path for path in paths if path in self.plan.published)
                caption = " ".join((rule.docstring or "").split())
                self.plan.figures[name] = replace(self.plan.figures[name], tables=tables, caption=caption)
        try:
            for task in self.plan.tasks:
                self.edges.check(task)
            propose_stamps(self.plan)
        except DriftError as error:
            refuse(error)
        except OSError as error:
            refuse(f"{error.filename or CACHE}: {error.strerror}.")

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

    def _adopt_view(self) -> None:
        """Once, before the first job. Each local job asks too, since Snakemake calls no `onstart` for a module."""
        with self._adopting:
            if self._removed is None:
                self._removed = adopt_stamps(self.plan)

    def on_start(self) -> None:
        if self.submitting:
            owner.stop_on_sigterm()
            self._adopt_view()

    def on_success(self) -> None:
        for thread in threading.enumerate():
            if isinstance(thread, threading.Timer):
                thread.cancel()  # The scheduler has set itself a reminder, for which the exit would wait a second.
        remove_openmp_leftovers()
        print(self._summary(), flush=True)
        if errors := errors_of(each.task for each in self.plan.published.values()):
            refuse(" ".join(errors))

    def on_error(self) -> None:
        remove_openmp_leftovers()
        if removed := outcome_of(self.plan, self._removed or []).removed:
            print(removal_notice(self.plan.view, removed), file=sys.stderr)
        causes = [file.read_text(encoding="utf-8") for file in sorted(ERRORS.glob("*.txt"))]
        if not any(causes) and not shutil.disk_usage(CACHE).free:  # Then no job could leave its cause.
            causes = [str(disk_full(RESULTS))]
        for cause in dict.fromkeys(filter(None, causes)):
            print(f"feedbench: error: {cause}", file=sys.stderr)
