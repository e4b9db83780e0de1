"""Recipes from timm and albumentations, against the real libraries."""

import numpy as np
import pytest
import torch
from PIL import Image
from recipe_runs import as_array, differences, in_kernel, items, landscape, stock_items
from torchvision import transforms

from feedbench.loading.recipes.presets import preset
from feedbench.loading.recipes.recipe import Values
from feedbench.loading.recipes.translation import translate
from feedbench.loading.recipes.views import View

timm = pytest.importorskip("timm")
from timm.data import auto_augment, create_transform  # noqa: E402

DEIT = {"auto_augment": "rand-m9-mstd0.5-inc1", "interpolation": "bicubic", "re_prob": 0.25, "re_mode": "pixel"}


@pytest.mark.parametrize("kernel", ["", "off"])
@pytest.mark.parametrize("name", sorted(auto_augment.NAME_TO_OP.keys() - {"GaussianBlurRand"}))
def test_each_operation_makes_timms_pictures(name, kernel, monkeypatch):
    monkeypatch.setenv("FEEDBENCH_KERNEL", kernel)
    chance, picture = np.random.default_rng(0), landscape()
    for magnitude in (0, 10, 13, *chance.uniform(0, 10, 3).tolist()):
        options = {"translate_const": 9, "img_mean": (9, 99, 199), "magnitude_max": 15}
        operation = auto_augment.AugmentOp(name, 1, magnitude, options | {"interpolation": int(chance.choice([2, 3]))})
        made = items(in_kernel(operation), [picture] * 12), stock_items(operation, picture, 12)
        ours, theirs = (np.array(list(map(as_array, each))) for each in made)
        apart = np.abs(ours[:, None] - theirs).max(axis=(2, 3, 4))
        assert max(apart.min(axis=0).max(), apart.min(axis=1).max()) <= 1


@pytest.mark.parametrize(("size", "border"), [(32, 0), ((3, 24, 32), 3)])
@pytest.mark.parametrize("mode", ["center", "squash", "border"])
def test_evaluation_is_timms(mode, size, border):
    options = {"crop_pct": 0.95, "crop_mode": mode, "crop_border_pixels": border, "interpolation": "bicubic"}
    transform = create_transform(size, mean=[0.5] * 3, std=[0.5] * 3, **options)
    for picture in (landscape(), landscape(41, 90)):
        (ours,) = items(in_kernel(transform), [picture])
        assert torch.allclose(ours, transform(Image.fromarray(picture)), atol=1.01 * 2 / 255)


@pytest.mark.parametrize(
    ("options", "changes"),
    [
        (DEIT, [{"auto_augment": "rand-m5-mstd0.5-inc1"}, {"auto_augment": "rand-m9-p0.9-inc1"}, {"re_prob": 0.5}]),
        ({"interpolation": "random", "re_prob": 0.6, "re_mode": "rand", "re_count": 3}, [{"re_mode": "pixel"}]),
        ({"auto_augment": "3a", "color_jitter": 0.3}, [{"color_jitter": 0.7}, {"hflip": 0.3}]),
        ({"auto_augment": "rand-m9-mstd101-n3-p1-t3aw"}, [{"auto_augment": "rand-m9-n3-p1-t3aw"}]),
        ({"auto_augment": "v0", "train_crop_mode": "rkrr", "normalize": False}, [{"scale": (2, 4)}]),
    ],
)
def test_training_has_timms_distribution(options, changes):
    def make(**change):
        return create_transform(24, True, **options | change)

    stock = stock_items(make(), picture := landscape(), 1000)
    assert differences(in_kernel(make()), stock, picture) == []
    assert [change for change in changes if not differences(in_kernel(make(**change)), stock, picture)] == []


def test_the_preset_is_deits_recipe():
    (recipe,) = preset(
        "rand_augment", None, Values("float32", timm.data.IMAGENET_DEFAULT_MEAN, timm.data.IMAGENET_DEFAULT_STD)
    )
    picture = landscape()
    theirs = items(in_kernel(create_transform(224, True, **DEIT)), [picture] * 40)
    for ours in (recipe, in_kernel(recipe.stock())):
        assert all(torch.allclose(*pair, atol=1e-5) for pair in zip(items(ours, [picture] * 40), theirs, strict=True))


def test_augmix_stays_in_python_between_two_runs_of_the_kernel():
    recipe = translate(create_transform(24, True, auto_augment="augmix-m5"))
    assert (recipe.names[0], recipe.python.rest.names) == (
        "RandomResizedCropAndInterpolation",
        ("MaybeToTensor", "Normalize"),
    )
    assert items(recipe, [landscape()])[0].shape == (3, 24, 24)


def test_albumentations_gets_arrays_and_draws_by_sample():
    library = pytest.importorskip("albumentations")
    pipeline = library.Compose([library.RandomBrightnessContrast(p=1), library.GaussNoise(p=1)], seed=1)
    whole = translate(transforms.Compose([transforms.Resize((20, 20)), pipeline, transforms.PILToTensor()]))
    for recipe in (whole, View(20, "resize", transform=pipeline).recipe()):
        first, again, later = (torch.stack(items(recipe, [landscape()] * 4, epoch=epoch)) for epoch in (0, 0, 1))
        assert first.shape == (4, 3, 20, 20)
        assert torch.equal(first, again)
        assert len(torch.cat([first, later]).unique(dim=0)) == 8
    assert items(translate(library.HorizontalFlip(p=1)), [landscape()])[0] == Image.fromarray(landscape()[:, ::-1])
