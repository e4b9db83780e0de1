import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from jpegs import boxes_of
from scipy.stats import ks_2samp
from torchvision.transforms import RandomResizedCrop

from feedbench.loading.recipes.views import View


def boxes(kind, width, height, count=1, seed=0, epoch=0, number=0, **view):
    return boxes_of(View(pipeline=kind, **view), width, height, count, seed, epoch, number)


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
    assert ((left >= 0) & (top >= 0) & (wide > 0.8) & (high > 0.8)).all()
    assert ((left + wide <= width) & (top + high <= height)).all()


def test_eval_takes_224_of_256():
    assert boxes("eval", 320, 256).tolist() == [[48, 16, 224, 224, 0]]


def test_each_epoch_crops_anew():
    assert (boxes("train", 500, 375, 50, epoch=0) != boxes("train", 500, 375, 50, epoch=1)).any(axis=1).all()


def test_the_first_view_keeps_the_released_crops_and_the_second_draws_its_own():
    assert boxes("train", 500, 375, 2, seed=3, epoch=2).tolist() == [[101, 5, 302, 341, 0], [49, 32, 298, 226, 0]]
    assert (boxes("train", 500, 375, 50) != boxes("train", 500, 375, 50, number=1)).any(axis=1).all()


def test_the_ranges_and_the_chance_of_a_flip_are_the_views():
    _, _, wide, high, flip = boxes("train", 1000, 1000, 2000, scale=(0.1, 0.2), ratio=(2, 3), flip=0.1).T
    assert [(wide * high).min(), (wide * high).max()] == pytest.approx([1e5, 2e5], rel=0.01)
    assert [(wide / high).min(), (wide / high).max()] == pytest.approx([2, 3], rel=0.01)
    assert flip.mean() == pytest.approx(0.1, abs=0.02)


def test_an_oblong_centre_crop_keeps_the_proportions():
    assert boxes("eval", 400, 400, size=(100, 200), crop_pct=0.5).tolist() == [[100, 150, 200, 100, 0]]


@pytest.mark.parametrize(
    "wrong", [{"size": 0}, {"size": (1, 2, 3)}, {"scale": (1, 0.5)}, {"ratio": 1}, {"flip": 2}, {"crop_pct": 87.5}]
)
def test_an_impossible_view_is_refused_by_name(wrong):
    with pytest.raises(ValueError, match=f"^{next(iter(wrong))} (is .*expected|must be)"):
        View(**wrong)
