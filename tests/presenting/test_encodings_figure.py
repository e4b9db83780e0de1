import numpy as np
import pandas as pd

from feedbench.presenting.figures.encodings import fig_encodings
from feedbench.presenting.figures.style import house_style, save
from feedbench.tables.results import write_table


def test_ffcvs_padding_is_not_counted_as_the_size_of_a_picture(tmp_path):
    pictures = {"original": 1_000_000, "jpeg-256-90": 250_000}
    rows = pd.DataFrame({"encoding": list(pictures), "fixed_bytes": [2**24 - size for size in pictures.values()]})
    rows = rows.assign(store="ffcv", samples=10, bytes=2**24, psnr_min=40.0, pixel_share=1.0, status="ok")
    write_table(rows, tmp_path / "stores.csv")
    np.savez(tmp_path / "previews.npz", **dict.fromkeys(pictures, np.zeros((1, 8, 8, 3), np.uint8)))
    figure = fig_encodings(tmp_path / "stores.csv", tmp_path / "previews.npz")
    assert figure.get_label().startswith("jpeg-256-90 is the smallest")
    assert [axis.get_title().splitlines()[1] for axis in figure.axes] == ["100 kB each", "25 kB each"]


def test_the_headline_stays_clear_of_the_titles_of_tall_pictures(tmp_path):
    names = [f"raw-{side}" for side in range(32, 39)]
    rows = pd.DataFrame({"encoding": names, "fixed_bytes": 0, "bytes": 1000, "psnr_min": 40.0, "pixel_share": 1.0})
    write_table(rows.assign(store="hdf5", samples=10, status="ok"), tmp_path / "stores.csv")
    np.savez(tmp_path / "previews.npz", **dict.fromkeys(names, np.zeros((3, 128, 128, 3), np.uint8)))
    with house_style():
        save(figure := fig_encodings(tmp_path / "stores.csv", tmp_path / "previews.npz"), "", tmp_path / "figure.png")
        figure.draw_without_rendering()
    (headline,) = figure.texts
    assert headline.get_window_extent().y0 > max(axis.title.get_window_extent().y1 for axis in figure.axes)
