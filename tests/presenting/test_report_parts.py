"""The report from synthetic tables, for the cases that a small run does not reach."""

import html

import numpy as np
import pandas as pd
import pytest
from answers import LADDER, advise, given
from rankings import BASELINE, ranked, repeats

from feedbench.files import write_json
from feedbench.presenting.report.contents import Contents, Section
from feedbench.presenting.report.page import write_report
from feedbench.tables.results import write_table

SITE = {"machine": "test", "memory_bytes": 1e9, "gpus": 0, "cache_dir": "cache"}
MISSING = "not measured: lmdb is not installed; run pip install lmdb"


def page_for(view, field=LADDER, transform=None, doubts=(), **wishes):
    ranking, rows = ranked(*(repeats(*each) for each in field.items()))
    (view / "tables").mkdir()
    write_table(ranking, view / "tables/ranking.csv")
    write_table(pd.concat([rows, pd.DataFrame({"status": [MISSING] * 3})]), view / "tables/loaders.csv")
    crops = {name: np.zeros((3, 8, 8, 3), np.uint8) for name in ["source", *ranking["encoding"]]}
    np.savez(view / "tables/quality_crops.npz", **crops)
    context = {"arguments": {"size": 96} | ({"transform": transform} if transform else {})}
    write_json(view / "recommendation.json", advise(field, **wishes) | context)
    sections = dict.fromkeys(("advice", "loaders"), Section([], {}, {}))
    write_report(Contents(sections, list(doubts), list(doubts), False, SITE, {}, {}), view / "report.html")
    return (view / "report.html").read_text()


def test_a_missing_library_is_one_line_with_its_command_and_no_warning(tmp_path):
    page = page_for(tmp_path)
    assert page.count("Not measured: lmdb is not installed; run pip install lmdb.") == 1
    assert 'id="warnings"' not in page


def test_the_code_to_switch_has_the_transform_that_was_measured(tmp_path):
    assert "/export', transform='aug:strong')" in html.unescape(page_for(tmp_path, transform="aug:strong"))


def test_a_warning_that_undermines_the_answer_stands_beside_the_ladder(tmp_path):
    page = page_for(tmp_path, doubts=["The rounds <scatter>."])
    assert page.index('id="ladder"') < page.index("The rounds &lt;scatter&gt;.") < page.index("<nav>")


@pytest.mark.parametrize("wishes", [{"demand": given(100)}, {"demand": given(5000), "disk_budget": 1}])
def test_who_is_not_told_to_convert_gets_no_code_for_it(tmp_path, wishes):
    page = page_for(tmp_path, **wishes)
    assert (page.count("<mark>"), "open_loader" in page, 'id="watch"' in page) == (1, False, False)


def test_the_ladder_stands_without_a_baseline(tmp_path):
    page = page_for(tmp_path, {names: rates for names, rates in LADDER.items() if names != BASELINE})
    assert (page.count("<mark>"), "Tune what you have" in page) == (1, False)
