"""The text that ends a run in the terminal."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path, PurePath

from feedbench.units import counted


@dataclass(frozen=True)
class Outcome:
    view: Path
    demo: bool
    warnings: Sequence[str]
    findings: Mapping[str, Sequence[str]]
    """By target, in the order in which they are shown."""
    skipped: Mapping[str, str]
    """Why a target was not made."""
    removed: Sequence[str]
    """The files that this run took out of the view, and did not make again."""
    old_export: bool


def removal_notice(view: Path, removed: Sequence[str]) -> str:
    paths = [PurePath(path) for path in removed]
    # A figure is a PNG and a PDF file.
    counts = Counter(path.parts[0] for path in {path.with_suffix("") for path in paths if len(path.parts) > 1})
    names = sorted(str(path) for path in paths if len(path.parts) == 1)
    names += [counted(count, folder.removesuffix("s")) for folder, count in sorted(counts.items())]
    return (
        f"Removed from {view}, as they came from other settings or images: {', '.join(names)}. Run this command "
        "without a target to make them for the present settings. The earlier command brings the earlier ones back "
        "from the cache, and giving each configuration its own `name` keeps both."
    )


def summarise(outcome: Outcome) -> str:
    view, lines = outcome.view, ["", *(f"Warning: {text}" for text in outcome.warnings)]
    for target, findings in outcome.findings.items():
        lines += ["", f"== {target} ==", *findings] if findings else []
    lines.append("")
    for reason in dict.fromkeys(outcome.skipped.values()):
        lines.append(f"Skipped {', '.join(name for name, why in outcome.skipped.items() if why == reason)}: {reason}.")
    if outcome.removed:
        lines.append(removal_notice(view, outcome.removed))
    if outcome.demo:
        lines.append("These results come from demo data. For your own: --config images=/path/to/images")
    lines.append(f"Results: {view.absolute()}")
    lines += [f"  {view / path}" for path in ("report.html", "tables", "figures", "export") if (view / path).exists()]
    if outcome.old_export:
        lines[-1] += " (from earlier settings or images; the export target renews it)"
    # Names from users' files must not drive the terminal.
    return re.sub(r"[\x00-\x09\x0b-\x1f\x7f-\x9f\ud800-\udfff]", "?", "\n".join(lines))
