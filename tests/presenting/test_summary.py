from dataclasses import replace

import pytest
from answers import LADDER, advise

from feedbench.presenting.summary import Outcome, summarise

STUDIES = ("audit", "annotations", "layouts", "training", "network", "convert", "loaders")


@pytest.fixture
def outcome(tmp_path):
    (tmp_path / "report.html").touch()
    findings = {name: [f"Finding {number} of {name}. " * 5 for number in range(6)] for name in STUDIES}
    warnings = [f"Caution {number} is long. " * 8 for number in range(9)]
    return Outcome(tmp_path, True, warnings, findings, {}, [], False, advise(LADDER))


@pytest.mark.parametrize("warnings", [0, 2, 9])
def test_a_long_summary_fits_one_screen_and_ends_with_the_answer(outcome, warnings):
    lines = summarise(replace(outcome, warnings=outcome.warnings[:warnings])).split("\n")
    assert sum(max(1, -(-len(line) // 120)) for line in lines) <= 30
    assert lines[-3:] == outcome.answer["sentences"]
    assert [line[:18] for line in lines if line.startswith(">")] == ["> A larger copy   "]
    assert any("feedbench.watch(loader" in line for line in lines)


def test_warnings_are_whole_and_those_left_out_are_counted(outcome):
    text = summarise(outcome)
    shown = sum(warning in text for warning in outcome.warnings)
    assert outcome.warnings[0] in text
    assert f"The report has {9 - shown} more warnings" in text


def test_without_a_report_no_warning_is_left_out(outcome):
    (outcome.view / "report.html").unlink()
    assert all(warning in summarise(outcome) for warning in outcome.warnings)


def test_a_study_that_was_asked_for_is_told_in_full(outcome):
    text = summarise(replace(outcome, asked=["training"]))
    assert all(finding in text for finding in outcome.findings["training"])
    assert outcome.findings["network"][1] not in text


def test_the_line_that_opens_an_export_is_followed_by_the_users_own_transform(outcome):
    answer = outcome.answer | {"baseline": {"engine": "user"}, "recipe": "ColorJitter"}
    lines = summarise(replace(outcome, export=["  loader = feedbench.open_loader('/data/x')"], answer=answer))
    assert lines.endswith("('/data/x')\nAdd recipe=transform, where transform is the one that your Dataset has.")
