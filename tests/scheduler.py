"""Stands in for Snakemake: runs the rules' scripts in this process, one after the other."""

import re
import runpy
import shutil
from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import patch

from feedbench.errors import UserError
from feedbench.presenting.summary import summarise
from feedbench.workflow.config import load_config
from feedbench.workflow.markers import read_marker
from feedbench.workflow.outcomes import errors_of, outcome_of
from feedbench.workflow.planner import closure, cost_of, needs_of
from feedbench.workflow.planning.run import make_plan
from feedbench.workflow.site import local_site
from feedbench.workflow.view import (
    EXPORT,
    REPORT,
    adopt_stamps,
    export_is_current,
    propose_stamps,
    refuse_to_replace_by_the_demo,
    stamp_of,
)

ROOT = Path(__file__).parents[1]
_TEXT = "\n".join(file.read_text() for file in sorted(ROOT.glob("rules/*.smk")))
RULES = dict(re.findall(r"^(?:rule|checkpoint) (\w+):\n(.*?)(?=^\S|\Z)", _TEXT, re.MULTILINE | re.DOTALL))


def _unreported(*_):
    """An error stays an exception."""
    return nullcontext()


def _script(rule, **snakemake):
    with patch(f"feedbench.workflow.{'drawing' if rule.startswith('fig_') else 'jobs'}.reporting", _unreported):
        given = SimpleNamespace(rule=rule, log=["unused"], **snakemake)
        runpy.run_path(str(ROOT / f"scripts/{rule}.py"), {"snakemake": given})


def run_script(task, threads=1):
    _script(task.stage, output=[task.marker], threads=threads)


def _tables(plan, figure):
    """The published files that the figure's rule reads, by the name of their input."""
    inputs = re.findall(r'(\w+)=shown\("([^"]+)"\)', RULES[f"fig_{figure}"])
    return {name: path for name, path in inputs if path in plan.published}


def _make_task(plan, task):
    for group in needs_of(task).values():
        for need in group:
            _make_task(plan, need)
    if not task.marker.exists():
        if estimate := plan.estimates.pop(task.stage, None):
            print(estimate)
        cores = plan.site.cores
        run_script(task, cores if "all_cores" in RULES[task.stage] else min(cores, cost_of(task).threads))
    for spawned in read_marker(task).spawned_tasks():
        _make_task(plan, spawned)


def _is_current(plan, path):
    file = plan.view / path
    if path == EXPORT:
        return export_is_current(plan)
    return file.exists() and file.stat().st_mtime_ns >= stamp_of(plan, path).stat().st_mtime_ns


def _make_file(plan, path):
    file, stamp = plan.view / path, stamp_of(plan, path)
    file.parent.mkdir(parents=True, exist_ok=True)
    if path == REPORT:
        _script("report", input=SimpleNamespace(stamp=stamp), output=[file])
    elif path == EXPORT:
        _make_task(plan, plan.export)
        done, link = SimpleNamespace(done=[plan.export.marker]), SimpleNamespace(link=file)
        _script("export", input=done, params=link, output=[stamp.with_suffix(".done")])
    elif path in plan.published:
        _make_task(plan, plan.published[path].task)
        shutil.copyfile(plan.published[path].source, file)
    else:
        inputs = {name: plan.view / table for name, table in _tables(plan, file.stem).items()} | {"stamp": stamp}
        _script(f"fig_{file.stem}", input=inputs, output=SimpleNamespace(png=file, pdf=file.with_suffix(".pdf")))


def _files_of(plan, target):
    """Paths in the view, each after those that it is made from."""
    if target in ("all", "report"):
        return [*(path for each in plan.default_targets for path in _files_of(plan, each)), REPORT]
    if target.startswith("fig_"):
        return [*_tables(plan, name := target.removeprefix("fig_")).values(), f"figures/{name}.png"]
    if target == EXPORT:
        assert plan.export, plan.skipped
        return [EXPORT]
    files = [str(Path(target).relative_to(plan.view))] if "/" in target else plan.files_of(target)
    assert files, f"nothing to make for {target}: {plan.skipped}"
    return files


def make_targets(arguments, config):
    """Prints what a run does, but for its progress. Of Snakemake's options it knows only --dry-run."""
    targets = [each for each in arguments if each != "--dry-run"]
    refuse_to_replace_by_the_demo(settings := load_config(config))
    plan = make_plan(settings, local_site(settings))
    for name, figure in plan.figures.items():
        caption = " ".join(RULES[f"fig_{name}"].split('"""')[1].split())
        plan.figures[name] = replace(figure, tables=tuple(_tables(plan, name).values()), caption=caption)
    propose_stamps(plan)
    wanted = dict.fromkeys(path for target in targets or ["all"] for path in _files_of(plan, target))
    waiting = [path for path in wanted if not _is_current(plan, path)]
    if not waiting:
        print("Nothing to be done")
    if "--dry-run" in arguments:
        tasks = closure(plan.published[path].task for path in waiting if path in plan.published)
        print(*dict.fromkeys(task.stage for task in tasks if not task.marker.exists()))
        return
    removed = adopt_stamps(plan) if waiting else []
    for path in waiting:
        _make_file(plan, path)
    print(summarise(outcome_of(plan, removed, targets)))
    if errors := errors_of(each.task for each in plan.published.values()):
        raise UserError(" ".join(errors))
