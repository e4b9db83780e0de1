import io

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from pictures import picture
from PIL import Image
from scipy.stats import ks_2samp
from torchvision.transforms import RandomResizedCrop

from feedbench.loading.pixels import jpeg
from feedbench.loading.pixels.crops import crop_boxes
from feedbench.loading.pixels.decoding import resize_into


def boxes(kind, width, height, count=1, seed=0, epoch=0):
    return crop_boxes(kind, np.full(count, width), np.full(count, height), np.arange(count), seed, epoch)


@pytest.mark.parametrize("size", [(500, 375), (900, 60)])
def test_random_crops_are_distributed_as_torchvisions(size):
    torch.manual_seed(0)
    image = torch.empty(3, size[1], size[0])
    theirs = np.array([RandomResizedCrop.get_params(image, (0.08, 1), (3 / 4, 4 / 3)) for _ in range(1500)])
    ours = boxes("train", *size, count=5000)
    for own, other in enumerate((1, 0, 3, 2)):
        assert ks_2samp(ours[:, own], theirs[:, other]).pvalue > 0.001
    assert ours[:, 4].mean() == pytest.approx(0.5, abs=0.03)


@given(st.sampled_from(["train", "eval", "resize"]), st.integers(1, 3000), st.integers(1, 3000), st.integers(0, 99))
def test_a_crop_is_never_empty_or_outside(kind, width, height, seed):
    left, top, wide, high, _ = boxes(kind, width, height, 20, seed).T
    assert ((left >= 0) & (top >= 0) & (wide >= 1) & (high >= 1)).all()
    assert ((left + wide <= width) & (top + high <= height)).all()


def test_eval_takes_224_of_256():
    assert boxes("eval", 320, 256).tolist() == [[48, 16, 224, 224, 0]]


def test_each_epoch_crops_anew():
    assert (boxes("train", 500, 375, 50, epoch=0) != boxes("train", 500, 375, 50, epoch=1)).any(axis=1).all()


@pytest.mark.parametrize("library", ["found", "missing"])
@pytest.mark.parametrize("saving", [{"subsampling": 0}, {"subsampling": 1}, {"subsampling": 2}, {"progressive": True}])
def test_a_decoded_region_equals_pillows_crop(library, saving, monkeypatch):
    if library == "missing":
        monkeypatch.setattr(jpeg, "_library", lambda: None)
    file = io.BytesIO()
    Image.fromarray(picture(1, 501, 377)).save(file, "JPEG", quality=95, **saving)
    whole, content = Image.open(file), np.frombuffer(file.getvalue(), np.uint8)
    for left, top, width, height, _ in boxes("train", 501, 377, 12).tolist():
        for least in (None, 20, 60):
            region = jpeg.decode_region(content, left, top, width, height, least)
            if least:
                assert least <= min(region.shape[:2]) <= max(2 * least, min(width, height) // 8) + 2
            else:
                assert region.shape[:2] == (height, width)
            expected = whole.resize(region.shape[1::-1], Image.Resampling.BOX, (left, top, left + width, top + height))
            assert np.abs(region.astype(int) - expected).mean() < (6 if least else 0.5)


def test_shrinking_far_averages_instead_of_skipping_pixels():
    stripes, target = np.zeros((96, 96, 3), np.uint8), np.empty((32, 32, 3), np.uint8)
    stripes[:, ::3] = 255
    resize_into(stripes, target, "auto", flip=False)
    assert set(target.ravel()) == {85}


def test_a_named_filter_is_pillows():
    pixels, target = picture(2), np.empty((32, 32, 3), np.uint8)
    resize_into(pixels, target, "lanczos", flip=True)
    assert np.array_equal(target[:, ::-1], Image.fromarray(pixels).resize((32, 32), Image.Resampling.LANCZOS))
