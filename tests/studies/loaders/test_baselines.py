import numpy as np
import pytest
import torch
from conversions import readable_rows
from datasets_as_published import TREE, parquet_shards, verified_baseline, webdataset_shards, write_tar, write_zip
from PIL import Image

from feedbench.loading.engines.protocol import Settings
from feedbench.studies.loaders import baselines


@pytest.mark.parametrize(
    ("write", "name"),
    [
        (parquet_shards, "pyarrow"),
        (webdataset_shards, "webdataset"),
        (lambda path: write_zip(path.with_suffix(".zip"), TREE), "archive"),
        (lambda path: write_tar(path.with_suffix(".tgz"), TREE, "w:gz"), "archive"),
    ],
)
def test_a_containers_stock_reader_delivers_the_sample(write, name, tmp_path, monkeypatch):
    monkeypatch.setattr(baselines, "library_version", lambda _: None)  # As where `datasets` is not installed.
    assert verified_baseline(write(tmp_path / "pets"), tmp_path / "work") == name


def test_the_baseline_cuts_every_view_with_its_own_geometry(tmp_path):
    pixels = np.random.default_rng(0).integers(0, 256, (16, 16, 3), np.uint8)
    Image.fromarray(pixels).save(tmp_path / "1.png")
    source, rows, _ = readable_rows(tmp_path)
    views = [{}, {"pipeline": "eval", "size": 8, "crop_pct": 0.5, "transform": torch.bitwise_not}]
    settings = Settings.from_options(1, 0, {"size": 16, "scale": (1, 1), "ratio": (1, 1), "flip": 1, "views": views})
    (batch,) = baselines.load_baseline("imagefolder")(source, rows, settings).epoch(0)
    np.testing.assert_array_equal(batch.images[0].permute(1, 2, 0), pixels[:, ::-1])
    np.testing.assert_array_equal(batch.other_views[0][0].permute(1, 2, 0), ~pixels[4:12, 4:12])
