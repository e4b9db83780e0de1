import math

import cv2
import numpy as np
import pytest
from PIL import Image
from qualities import compared
from skimage import data

from feedbench.errors import UserError
from feedbench.presenting.figures.quality import fig_quality
from feedbench.studies.advice.crop_pairs import Pair
from feedbench.studies.advice.probe import Probe

MODELS = """
import torch

def edges():
    torch.manual_seed(0)
    layers = torch.nn.Conv2d(3, 16, 3), torch.nn.ReLU(), torch.nn.Flatten(), torch.nn.LazyLinear(50)
    return torch.nn.Sequential(*layers)

def grey():
    return torch.nn.Conv2d(1, 4, 3)

def number():
    return 3
"""


@pytest.fixture(scope="module")
def photographs(tmp_path_factory):
    folder = tmp_path_factory.mktemp("photographs")
    for number in range(8):
        picture = (data.astronaut, data.coffee)[number % 2]()[10 * number :, 7 * number :][:253, :301]
        (folder / f"class{number % 2}").mkdir(exist_ok=True)
        Image.fromarray(picture).save(folder / f"class{number % 2}/{number}.png")
    return folder


@pytest.fixture
def models(tmp_path):
    (tmp_path / "probe_models.py").write_text(MODELS)
    return tmp_path / "probe_models.py"


def test_the_encodings_are_ordered_by_what_they_lose(photographs, tmp_path, models):
    names = ["original", "raw-128", "jpeg-128-50", "raw-32"]
    table, out = compared(photographs, tmp_path, names, size=64, probe_model=f"{models}:edges")
    for pipeline in ("train", "eval"):
        rows = table[table["pipeline"] == pipeline].set_index("encoding").loc[names]
        assert rows.loc["original", ["psnr", "detail_kept", "agreement"]].tolist() == [math.inf, 1, 1]
        for measure in ("psnr", "detail_kept", "feature_similarity"):
            assert (np.diff(rows[measure]) < 0).all()
            assert (rows[f"{measure}_low"] <= rows[measure]).all()
            assert (rows[measure] <= rows[f"{measure}_high"]).all()
    # Eight of eight agree, and the exact interval then starts at the eighth root of 0.025.
    assert table["agreement_low"].iloc[0] == pytest.approx(0.025 ** (1 / 8))
    with np.load(out / "quality_crops.npz") as crops:
        assert (crops["source"] == crops["original"]).all()
        assert crops["raw-32"].shape == (3, 64, 64, 3)
    assert fig_quality(out / "quality.csv").get_label().startswith("raw-32 loses the most: training crops of 64 pixels")


def test_a_crop_from_a_shrunk_picture_lies_on_its_source(tmp_path):
    """A ramp loses nothing by shrinking, so any error would be a shift. Half a stored pixel gives 36 dB."""
    across, down = np.meshgrid(np.linspace(0, 255, 131), np.linspace(0, 255, 97))
    for number in range(6):
        (tmp_path / f"images/{number}").mkdir(parents=True)
        Image.fromarray(np.dstack([across, down, across]).round().astype(np.uint8)).save(
            tmp_path / f"images/{number}/a.png"
        )
    table, _ = compared(tmp_path / "images", tmp_path, ["raw-24"], size=8)
    assert table["psnr"].min() > 43


def test_noise_does_not_count_as_detail():
    source = np.ascontiguousarray(data.astronaut()[:200, 100:300])
    blurred = cv2.GaussianBlur(source, (0, 0), 1.5)
    noisy = np.clip(blurred + np.random.default_rng(0).normal(0, 12, source.shape), 0, 255).astype(np.uint8)
    assert Pair(source, noisy).detail_kept == pytest.approx(Pair(source, blurred).detail_kept, abs=0.02)
    assert Pair(source, source // 2).detail_kept == pytest.approx(0.5, abs=0.01)
    assert Pair(source * 0, source * 0).detail_kept == 1


@pytest.mark.parametrize(
    ("name", "cause"), [("number", "returned a int"), ("grey", r"fails on a batch of shape \(2, 3, 8, 8\)")]
)
def test_a_model_that_cannot_probe_is_named_with_the_cause(models, name, cause):
    black = np.zeros((8, 8, 3), np.uint8)
    with pytest.raises(UserError, match=f"advice.probe_model.*{cause}"):
        Probe(f"{models}:{name}").compare([Pair(black, black)])
