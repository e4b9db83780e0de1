import numpy as np
import pandas as pd

from feedbench.presenting.figures.encodings import fig_encodings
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
