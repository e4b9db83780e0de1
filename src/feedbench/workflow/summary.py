"""The findings and warnings of a run, and the text that ends it."""

import re
from collections.abc import Iterable

from feedbench.workflow.markers import Marker, read_marker
from feedbench.workflow.plan import Plan
from feedbench.workflow.planner import closure
from feedbench.workflow.tasks import Task
from feedbench.workflow.view import EXPORT, REPORT, export_is_current

# Data first and the answer last, where the eye lands.
_ORDER = ("audit", "annotations", "layouts", "training", "network", "convert", "loaders", "advice")


def _markers(tasks: Iterable[Task]) -> list[Marker]:
    return [marker for task in dict.fromkeys(tasks) if (marker := read_marker(task))]


def findings_of(tasks: Iterable[Task]) -> list[str]:
    """What these tasks themselves said."""
    return [finding for marker in _markers(tasks) for finding in marker.findings]


def warnings_of(tasks: Iterable[Task]) -> list[str]:
    """The warnings of these tasks and of all that led to them."""
    return list(dict.fromkeys(warning for marker in _markers(closure(tasks)) for warning in marker.warnings))


def summarise(plan: Plan) -> str:
    shown = [each for path, each in plan.published.items() if (plan.view / path).exists()]
    exported = [plan.export] if plan.export and export_is_current(plan) else []
    lines = [""]
    lines += [f"Warning: {text}" for text in plan.notices + warnings_of([*(each.task for each in shown), *exported])]
    for target in _ORDER:
        if findings := findings_of(each.task for each in shown if each.target == target):
            lines += ["", f"== {target} ==", *findings]
    if exported:
        lines += ["", "== export ==", *findings_of(exported)]
    lines.append("")
    reasons: dict[str, list[str]] = {}
    for target in _ORDER:
        if target not in plan.default_targets and not any(each.target == target for each in shown):
            reasons.setdefault(plan.skipped.get(target, "not among the studies"), []).append(target)
    lines += [f"Skipped {', '.join(targets)}: {reason}." for reason, targets in reasons.items()]
    if plan.config.demo:
        lines.append("These results come from demo data. For your own: --config images=/path/to/images")
    lines.append(f"Results: {plan.view.absolute()}")
    lines += [f"  {plan.view / path}" for path in (REPORT, "tables", "figures", EXPORT) if (plan.view / path).exists()]
    if not exported and (plan.view / EXPORT).exists():
        lines[-1] += " (from earlier settings or images; the export target renews it)"
    # Names from users' files must not drive the terminal.
    return re.sub(r"[\x00-\x09\x0b-\x1f\x7f-\x9f\ud800-\udfff]", "?", "\n".join(lines))
