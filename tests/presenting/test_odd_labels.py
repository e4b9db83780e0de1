"""No name in a user's data may stop a figure."""

import pandas as pd
import pytest
from matplotlib.text import Text
from PIL import Image

from feedbench.presenting.figures.dataset import fig_dataset
from feedbench.presenting.figures.machines import machines
from feedbench.presenting.figures.style import headline, house_style, look, panels, save
from feedbench.tables.results import write_table

CONTROLS = "".join(map(chr, [*range(32), *range(127, 160)]))
NAMES = {
    "controls": f"a{CONTROLS}b",
    "separators": "\ufeffa\u2028b\u2029c\u202ed\u200b\ufeff",
    "surrogates and non-characters": "caf\udce9 \ud800 \uffff\U0010ffff",
    "other scripts and mathematics": r"猫 قطة 🐈 $\nosuch{$",
    "long": "W" * 100_000,
    "many lines": "a\n" * 10_000,
}


def saved(figure, folder, footnote=""):
    save(figure, footnote, folder / "figure.png", folder / "figure.pdf")
    assert (folder / "figure.pdf").read_bytes().rstrip().endswith(b"%%EOF")
    with Image.open(folder / "figure.png") as picture:
        return picture.size, picture.info["Title"]


@pytest.mark.parametrize("kind", NAMES)
def test_a_name_may_stand_in_every_text_of_a_figure(tmp_path, kind):
    name = NAMES[kind]
    with house_style():
        figure, (left, right) = panels(2)
        left.plot([0, 1], label=name, **look(name, ()))
        left.set_yticks([0], [name])
        left.set(title=name, xlabel=name)
        left.annotate(name, (0.5, 0.5))
        right.bar_label(right.barh([0], [1], tick_label=[name]), [name])
        right.set_xticks([0])
        right.set_xticklabels([name])
        figure.legend(loc="outside lower center", title=name)
        size, title = saved(headline(figure, f"The best is {name} by far"), tmp_path, name)
    assert max(size) < 8000
    assert title.startswith("The best is ")
    assert title.endswith(" by far")


def test_class_names_that_differ_in_a_control_character_are_told_apart(tmp_path):
    manifest = pd.DataFrame(
        {"label": ["cat", "cat\r", "cat\x1c", "cat\x85", "cat\u2029", "café"], "class_id": range(6)}
    )
    manifest = manifest.assign(width=8, height=8, status="kept", bytes=99, format="PNG", mode="RGB")
    write_table(manifest, tmp_path / "manifest.parquet")
    with house_style():
        saved(figure := fig_dataset(tmp_path / "manifest.parquet"), tmp_path)
    names = {label.get_text() for label in figure.axes[2].get_yticklabels()}
    assert names == {"cat", r"cat\r", r"cat\x1c", r"cat\x85", r"cat\u2029", "café"}


def test_a_run_named_with_a_leading_underscore_stays_in_the_legend(tmp_path):
    (view := tmp_path / "_old\r").joinpath("tables").mkdir(parents=True)
    row = {"store": "lmdb", "encoding": "original", "engine": "torch", "machine": "node\x85", "page_cache": "warm"}
    write_table(pd.DataFrame([row]).assign(samples_per_s=5, low=4, high=6), view / "tables/ranking.csv")
    with house_style():
        _, title = saved(figure := machines([view]), tmp_path)
    assert title.endswith(r"in _old\r")
    assert r"_old\r: node\x85 (warm)" in {text.get_text() for text in figure.findobj(Text)}
