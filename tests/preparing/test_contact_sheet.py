import io

import numpy as np
import pandas as pd
from crowd import touch_images
from in_process import InProcess
from PIL import Image

from feedbench.preparing.contact_sheet import choose_pictures
from feedbench.presenting.figures.contact_sheet import fig_contact_sheet
from feedbench.presenting.figures.style import house_style, save

SHEET = "tables/contact_sheet.parquet"


def test_each_picture_stands_under_its_own_label(tmp_path):
    colours = {"$blue$": (0, 0, 255), "green": (0, 255, 0), "red": (255, 0, 0)}
    for name, colour in colours.items():
        (folder := tmp_path / "images" / name).mkdir(parents=True)
        (folder / "broken.png").write_text("nothing")
        Image.new("RGB", (400, 200), colour).save(folder / "whole.png")
    table = InProcess(tmp_path / "run", images=tmp_path / "images").path(SHEET)
    assert {Image.open(io.BytesIO(png)).size for png in pd.read_parquet(table)["png"]} == {(192, 96)}
    with house_style():
        save(figure := fig_contact_sheet(table), "", tmp_path / "sheet.png")
    shown = {axes.get_title(): tuple(axes.images[0].get_array()[0, 0]) for axes in figure.axes}
    assert shown == {f"{number}: {name}": colour for number, (name, colour) in enumerate(colours.items())}


def test_a_small_split_a_small_class_and_a_rare_kind_of_file_are_all_shown():
    index = np.arange(5000)
    kept = pd.DataFrame({"index": index, "split": np.where(index < 4990, "train", "val"), "class_id": index == 7})
    chosen = choose_pictures(kept.assign(format="JPEG", mode=np.where(index == 99, "CMYK", "RGB"), correction=""))
    assert chosen["index"].is_unique
    assert {7, 99} <= set(chosen["index"])
    assert chosen["split"].value_counts().to_dict() == {"train": 14, "val": 10}


def test_a_dataset_without_one_usable_picture_gets_a_sheet_that_says_so(tmp_path):
    run = InProcess(tmp_path / "run", images=touch_images(tmp_path / "images", ["a/1.jpg"]))
    assert fig_contact_sheet(run.path(SHEET)).get_label().startswith("No picture could be decoded")
