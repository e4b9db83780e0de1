"""The text that ends a run in the terminal. It fits one screen, and the answer comes last."""

import re
import textwrap
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path, PurePath
from typing import Any

from feedbench.presenting.options import (
    WATCH_KEY,
    WATCH_LINE,
    in_place_file,
    opening_lines,
    own_augmentation,
    shown_options,
)
from feedbench.studies.loaders.trial import IN_PLACE
from feedbench.units import counted

SCREEN_ROWS, SCREEN_COLUMNS = 30, 120


@dataclass(frozen=True)
class Outcome:
    view: Path
    demo: bool
    warnings: Sequence[str]
    """Those that bear on the answer come first."""
    findings: Mapping[str, Sequence[str]]
    """By target, in the order in which they are shown."""
    skipped: Mapping[str, str]
    """Why a target was not made."""
    removed: Sequence[str]
    """The files that this run took out of the view, and did not make again."""
    old_export: bool
    answer: Mapping[str, Any] | None = None
    """recommendation.json."""
    export: Sequence[str] = ()
    """What was exported, and how to open it."""
    asked: Sequence[str] = ()
    """The targets that the user named. Their findings are never cut short."""
    figures: Sequence[Path] = ()
    """If the user asked for nothing else. They are then named in place of the report."""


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


def rows_on_screen(lines: Sequence[str]) -> int:
    return sum(max(1, -(-len(line) // SCREEN_COLUMNS)) for line in "\n".join(lines).split("\n"))


def _ladder(answer: Mapping[str, Any]) -> list[str]:
    rows = [("  option", "form", "samples/s", "gain", "utilisation", "cores needed", "disk", "detail")]
    rows += [
        (
            f"{'>' if each.recommended else ' '} {each.title}",
            each.form.replace(" / ", "/"),
            each.rate,
            each.speedup and f"{each.speedup}x",
            f"{each.utilisation:.0%}",
            each.cores,
            each.disk,
            each.detail,
        )
        for each in shown_options(answer)
    ]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return [
        "  ".join(cell.ljust(widths[at]) if at < 2 else cell.rjust(widths[at]) for at, cell in enumerate(row))
        for row in rows
        if len(rows) > 1
    ]


def _ending(outcome: Outcome) -> list[str]:
    view, answer = outcome.view, outcome.answer
    lines = [removal_notice(view, outcome.removed)] if outcome.removed else []
    if outcome.demo:
        lines.append("These results come from demo data. For your own: --config images=/path/to/images")
    report = view / "report.html"
    lines += [f"Results: {path.absolute()}" for path in outcome.figures or [report if report.exists() else view]]
    if outcome.old_export:
        lines.append(f"{view / 'export'} is from earlier settings or images; the export target renews it.")
    if answer:
        lines += ["", *_ladder(answer), *filter(None, [answer["covers"]])]
        if not answer["demand"]["own"]:
            lines.append(f"To measure your demand, train with `{WATCH_LINE}`, and add {WATCH_KEY}.")
        lines += ["", *answer["sentences"]]
        if answer["decision"] == IN_PLACE and not outcome.export:
            lines, needed = lines + [f"  {line}" for line in opening_lines(answer, view)], in_place_file(answer, view)
            lines += [] if needed.exists() else [f"The target {IN_PLACE} audits your files, and writes {needed.name}."]
    own = own_augmentation(answer) if answer and outcome.export else ()
    return lines + [""] * bool(outcome.export) + [*outcome.export, *(["Add {}, where {}.".format(*own)] if own else [])]


def _in_full(findings: Mapping[str, Sequence[str]]) -> list[str]:
    return [line for target, said in findings.items() if said for line in (f"== {target} ==", *said, "")]


def _one_row(text: str) -> str:
    return textwrap.shorten(text, SCREEN_COLUMNS, placeholder=" ...")


def _cut_short(outcome: Outcome, room: int) -> list[str]:
    """Whole warnings as far as there is room, and then a row for each study. The report has the rest."""
    warnings, lines = [f"Warning: {text}" for text in outcome.warnings], list[str]()
    if not (outcome.view / "report.html").exists():
        return warnings
    for warning in warnings:
        if rows_on_screen([*lines, warning]) >= room:
            break
        lines.append(warning)
    left = len(warnings) - len(lines)
    # The loaders' finding is a table, for which the ladder stands in.
    studies = [
        _one_row(f"{target}: {' '.join(said)}")
        for target, said in outcome.findings.items()
        if said and target != "loaders"
    ]
    lines += studies[: max(0, room - 1 - rows_on_screen(lines) * bool(lines))]
    more = f"{counted(left, 'more warning' if left < len(warnings) else 'warning')} and " * bool(left)
    return [*lines, f"The report has {more}every study's findings in full."]


def summarise(outcome: Outcome) -> str:
    said = " ".join(outcome.answer["sentences"]) if outcome.answer else ""
    outcome = replace(outcome, warnings=[text for text in outcome.warnings if text not in said])
    skipped = [
        f"Skipped {', '.join(name for name, why in outcome.skipped.items() if why == reason)}: {reason}."
        for reason in dict.fromkeys(outcome.skipped.values())
    ]
    warnings, ending = [f"Warning: {text}" for text in outcome.warnings], _ending(outcome)
    lines = ["", *warnings, *[""] * bool(warnings), *_in_full(outcome.findings), *skipped, *ending]
    if rows_on_screen(lines) > SCREEN_ROWS and (outcome.answer or (outcome.view / "report.html").exists()):
        ending = _in_full({name: said for name, said in outcome.findings.items() if name in outcome.asked}) + ending
        # A named study's warnings belong to its findings.
        named = any(name in outcome.findings for name in outcome.asked)
        lines = ["", *(warnings if named else _cut_short(outcome, SCREEN_ROWS - 1 - rows_on_screen(ending))), *ending]
    # Names from users' files must not drive the terminal.
    return re.sub(r"[\x00-\x09\x0b-\x1f\x7f-\x9f\ud800-\udfff]", "?", "\n".join(lines))
