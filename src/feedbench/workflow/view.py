"""Keeps results/<name>/ in step with the configuration.

Each file of the view has a stamp that says where it comes from. A stamp is rewritten only when that changes, so
Snakemake refreshes the file by modification time alone, whatever its rerun triggers and metadata. Planning writes
proposed stamps, which only a run that starts a job adopts. So a dry run leaves the view and its record as they are.
"""

import json
import os
import shutil
from dataclasses import asdict
from pathlib import Path
from typing import Any

from feedbench.digests import library_version
from feedbench.errors import UserError
from feedbench.files import files_under, read_json, replacing, write_json
from feedbench.workflow.config import Config
from feedbench.workflow.plan import Plan
from feedbench.workflow.tasks import CACHE, RESULTS, Task

VIEWS = CACHE / "views"
PROPOSED = CACHE / "proposed_views"
REPORT = "report.html"
EXPORT = "export"


def stamp_of(plan: Plan, path: str) -> Path:
    return PROPOSED / plan.view.name / f"{path}.json"


def _adopted(plan: Plan, path: str) -> Path:
    return VIEWS / plan.view.name / f"{path}.json"


def _copy(stamp: Path, target: Path) -> None:
    with replacing(target) as partial:
        shutil.copy2(stamp, partial)


def _origins(plan: Plan) -> dict[str, dict[str, Any]]:
    version = library_version("feedbench")
    origins: dict[str, dict[str, Any]] = {path: {"task": asdict(each.task)} for path, each in plan.published.items()}
    for name, figure in plan.figures.items():
        drawn = {"figure": asdict(figure), "from": [origins[table] for table in figure.tables], "version": version}
        origins |= {f"figures/{name}.png": drawn, f"figures/{name}.pdf": drawn}
    shown = {target: {path: origins[path] for path in plan.files_of(target)} for target in plan.default_targets}
    origins[REPORT] = {
        "targets": shown,
        "captions": {path: each.caption for path, each in plan.published.items() if each.caption},
        "config": plan.config.model_dump(mode="json", exclude_defaults=True),
        "demo": plan.config.demo,
        "site": asdict(plan.site),
        "notices": plan.notices,
        "version": version,
    }
    if plan.export:
        origins[EXPORT] = {"task": asdict(plan.export)}
    return origins


def refuse_to_replace_by_the_demo(config: Config) -> None:
    """Who gives a `name` and forgets `images` means the results of that name."""
    view, stamp = RESULTS / config.run_name, VIEWS / config.run_name / f"{REPORT}.json"
    if not (config.demo and any(os.path.lexists(view / part) for part in (REPORT, EXPORT, "tables"))):
        return
    if not (read_json(stamp)["demo"] if stamp.exists() else config.run_name == "demo"):
        raise UserError(
            f"{view} holds results from your own data, and without `images` this run would replace them with the "
            "demo's; give the same keys as before, or another name."
        )


def propose_stamps(plan: Plan) -> None:
    for path, origin in _origins(plan).items():
        stamp, origin = _adopted(plan, path), json.loads(json.dumps(origin))
        old = read_json(stamp) if stamp.exists() else {}
        revision = old.pop("revision", 0)
        waiting = "task" in origin and not plan.settle(Task(**origin["task"]))
        if old != origin or waiting or (path == EXPORT and not (plan.view / EXPORT).exists()):
            # Snakemake ignores a newer input whose checksum it has seen, so no stamp may ever repeat.
            write_json(stamp_of(plan, path), {**origin, "revision": revision + 1})
        else:
            _copy(stamp, stamp_of(plan, path))


def export_is_current(plan: Plan) -> bool:
    link, stamp = plan.view / EXPORT, stamp_of(plan, EXPORT)
    return link.exists() and stamp.exists() and link.lstat().st_mtime_ns >= stamp.stat().st_mtime_ns


def adopt_stamps(plan: Plan) -> list[str]:
    """Removes what an earlier configuration left in the view, and returns it. The user's own files have no stamp."""
    current, stamps, removed = _origins(plan), VIEWS / plan.view.name, []
    for path in current:
        _copy(stamp_of(plan, path), _adopted(plan, path))
    for stamp in files_under(stamps):
        path = str(stamp.relative_to(stamps)).removesuffix(".json")
        shown = plan.view / path
        # The link to the export is no file, and stays for the training that uses it until another export replaces it.
        outdated = shown.is_file() and shown.stat().st_mtime_ns < stamp.stat().st_mtime_ns
        if outdated or (path not in current and os.path.lexists(shown)):
            shown.unlink(missing_ok=True)
            removed.append(path)
        if path not in current:
            stamp.unlink()
    return removed
