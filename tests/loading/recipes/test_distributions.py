"""Whole recipes against the real torchvision. Each test also shows that it notices a changed chance or range."""

from dataclasses import replace

import pytest
import torch
from recipe_runs import differences, in_kernel, landscape, stock_items
from torchvision import transforms as v1
from torchvision.transforms import AutoAugmentPolicy, InterpolationMode, v2

from feedbench.loading.pixels.operations import Op
from feedbench.loading.recipes.draws import Uniform
from feedbench.loading.recipes.policies import maybe
from feedbench.loading.recipes.presets import preset
from feedbench.loading.recipes.recipe import Values
from feedbench.loading.recipes.steps import Adjust
from feedbench.loading.recipes.stock import PillowBlur
from feedbench.loading.recipes.translation import TRANSLATORS

NORMALISED = Values("float32", (0.485, 0.456, 0.406), (0.229, 0.224, 0.225))
COUNT = 1000


def supervised(scale=0.08, flip=0.5, erase=0.3, bins=31):
    policy = v1.TrivialAugmentWide(bins, InterpolationMode.BILINEAR)
    crop = [v1.RandomResizedCrop(24, (scale, 1)), v1.RandomHorizontalFlip(flip)]
    return v1.Compose([*crop, policy, v1.ToTensor(), v1.RandomErasing(erase), v1.Normalize(0.5, 0.25)])


def on_tensors(magnitude=12, count=2, pad=4):
    steps = [v2.ToImage(), v2.Resize(24), v2.RandomCrop(24, pad), v2.RandAugment(count, magnitude)]
    return v2.Compose([*steps, v2.ToDtype(torch.float32, scale=True), v2.RandomErasing(0.2, value="random")])


def contrastive(jitter=0.8, brightness=0.4, hue=0.1, grey=0.2, sigma=2.0):
    steps = [v1.RandomResizedCrop(24, (0.4, 1)), v1.RandomApply([v1.ColorJitter(brightness, 0.4, 0.2, hue)], jitter)]
    blur = v1.RandomApply(torch.nn.ModuleList([v1.GaussianBlur(9, (0.1, sigma))]))
    return v1.Compose([*steps, v1.RandomGrayscale(grey), blur, v1.RandomSolarize(128, 0.2)])


def warping(degrees=30, shift=0.2, weight=3):
    warps = v2.RandomChoice([v2.RandomRotation(degrees), v2.RandomAffine(0, (shift, 0.1), (0.8, 1.2), 10)], [weight, 2])
    order = v2.RandomOrder([v2.RandomVerticalFlip(0.3), warps, v2.RandomInvert(0.3)])
    return v2.Compose([v2.CenterCrop(32), order])


def learned(policy=AutoAugmentPolicy.IMAGENET, library=v1):
    return library.Compose([library.RandomCrop(24), library.AutoAugment(policy)])


def detection(distort=0.5, zoom=0.5, most=2.0):
    steps = [v2.RandomPhotometricDistort(p=distort), v2.RandomZoomOut(99, (1, 2), zoom)]
    return v2.Compose([*steps, v2.ScaleJitter((30, 30), (0.3, most)), v2.RandomCrop(24, pad_if_needed=True)])


@pytest.mark.parametrize(
    ("make", "changes"),
    [
        (supervised, [{"scale": 0.4}, {"flip": 0.3}, {"erase": 0.5}, {"bins": 2}]),
        (on_tensors, [{"magnitude": 20}, {"count": 1}, {"pad": 1}]),
        (contrastive, [{"jitter": 0.4}, {"brightness": 0.8}, {"hue": 0.4}, {"grey": 0.35}, {"sigma": 0.6}]),
        (warping, [{"degrees": 10}, {"shift": 0.5}, {"weight": 0.7}]),
        (learned, [{"policy": AutoAugmentPolicy.CIFAR10}]),
        (lambda policy=AutoAugmentPolicy.SVHN: learned(policy, v2), [{"policy": AutoAugmentPolicy.IMAGENET}]),
        (detection, [{"distort": 0.2}, {"zoom": 0.1}, {"most": 1.4}]),
    ],
)
def test_a_translated_recipe_has_the_distribution_of_torchvisions(make, changes):
    stock = stock_items(make(), picture := landscape(), COUNT)
    assert differences(in_kernel(make()), stock, picture) == []
    assert [change for change in changes if not differences(in_kernel(make(**change)), stock, picture)] == []


@pytest.mark.parametrize("name", ["cifar", "segmentation", "scale_jitter", "simclr"])
def test_a_preset_has_the_distribution_of_its_stock_form(name):
    recipe, picture = preset(name, None if name == "cifar" else (24, 28))[0], landscape(40, 30)
    stock = stock_items(recipe.stock(), picture, COUNT)
    assert differences(recipe, stock, picture) == []
    assert differences(replace(recipe, steps=recipe.steps + maybe(0.15, Adjust(Op.INVERT))), stock, picture)


@pytest.mark.parametrize("values", [Values(), Values("float16"), NORMALISED])
@pytest.mark.parametrize("size", [None, (64, 48)])
@pytest.mark.parametrize("name", ["trivial_augment", "simclr", "dino"])
def test_a_preset_is_the_translation_of_its_stock_form(name, size, values, monkeypatch):
    blur = f"{PillowBlur.__module__}.{PillowBlur.__name__}"
    monkeypatch.setitem(TRANSLATORS, blur, lambda at: [Adjust(Op.BOX_BLUR, Uniform(0.1, 2))])
    recipes = preset(name, size, values)
    assert [in_kernel(recipe.stock()) for recipe in recipes] == list(recipes)
