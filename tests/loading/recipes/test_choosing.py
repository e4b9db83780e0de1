"""From arguments and loader.json to recipes: each option is obeyed or refused."""

import subprocess
import sys

import numpy as np
import pytest
import torch
from recipe_runs import items, landscape
from torchvision import transforms as v1
from torchvision.transforms import v2

from feedbench.loading.recipes.choosing import choose_views, recipes_of
from feedbench.loading.recipes.explaining import explain, python_notice
from feedbench.loading.recipes.geometry import Flip
from feedbench.loading.recipes.presets import PRESETS, preset
from feedbench.loading.recipes.recipe import resized
from feedbench.loading.recipes.views import View

TWO_VIEWS = {"views": [{"size": 224}, {"size": 96, "scale": [0.05, 0.4]}]}
FLOATS = v1.Compose([v1.CenterCrop(8), v1.ToTensor()])


def flips(*arguments):
    moves = (recipe.geometry.moves for recipe in choose_views(*arguments).recipes)
    return [sum(move.chance for move in own if isinstance(move, Flip)) for own in moves]


def test_a_flip_reaches_the_pipelines_that_it_is_meant_for():
    assert flips({"pipeline": "resize", "flip": 0.5}) == [0.5]
    assert flips({"pipeline": "resize"}) == flips({"pipeline": "resize"}, {"flip": 0.3}) == [0]
    assert flips({"flip": 0.3, "views": [{}, {"pipeline": "resize"}, {"pipeline": "resize", "flip": 1}]}) == [0.3, 0, 1]
    for pipeline in ("train", "resize"):
        recorded = {"pipeline": pipeline, "flip": 0.3, "scale": [0.5, 1], "crop_pct": 0.9}
        assert (flips({}, recorded, True), flips({}, recorded, False)) == ([0.3], [0])


@pytest.mark.parametrize(
    ("given", "recorded", "message"),
    [
        ({"pipeline": "eval", "flip": 0.5}, {}, "flip has no effect on the pipeline eval"),
        ({"pipeline": "resize", "scale": (0.5, 1)}, {}, "scale has no effect on the pipeline resize; .* use train"),
        ({"crop_pct": 0.9}, {}, "crop_pct has no effect on the pipeline train"),
        ({"views": [{}, {"pipeline": "eval", "ratio": (1, 1)}]}, {}, "ratio has no effect"),
        ({"size": 160}, TWO_VIEWS, "size has no effect, since each of the export's views has its own"),
        ({"recipe": "dino", "flip": 0}, {}, "flip cannot go with recipe"),
        ({"recipe": "dyno"}, {}, 'did you mean "dino"'),
        ({"recipe": v1.ToTensor}, {}, "recipe must be a transform"),
        ({"recipe": FLOATS, "size": 8}, {}, "size cannot go with a transform"),
        ({"recipe": FLOATS, "mean": 0.5}, {}, "mean cannot go with this recipe"),
        ({"recipe": abs, "dtype": torch.float16}, {}, "dtype cannot go with this recipe"),
    ],
)
def test_an_option_that_would_be_ignored_is_refused(given, recorded, message):
    with pytest.raises(ValueError, match=message):
        choose_views(given, recorded)


def test_recorded_views_and_presets_are_for_training_and_give_way_to_arguments():
    def sizes(*arguments):
        return [recipe.size[0] for recipe in choose_views(*arguments).recipes]

    assert (sizes({}, TWO_VIEWS), sizes({}, TWO_VIEWS, False)) == ([224, 96], [224])
    assert sizes({"size": 160}, {"views": [{}, {"size": 96}]}) == [160, 96]
    recorded = {"recipe": "dino", "size": 112}
    assert (sizes({}, recorded), sizes({"size": 224}, recorded)) == ([112] * 2 + [48] * 8, [224] * 2 + [96] * 8)
    assert sizes({}, recorded, False) == sizes({"pipeline": "eval"}, recorded) == [112]


def test_no_code_that_an_export_names_is_run():
    recorded = {"recipe": "absent:make", "transform": "absent:run", "views": [{"transform": "absent:run"}]}
    assert choose_views({}, recorded).recipes == recipes_of({})


def test_known_steps_in_a_transform_run_in_the_kernel_and_move_no_crop():
    steps = v2.Compose([v2.RandomCrop(24, padding=2), v2.TrivialAugmentWide(), v2.ColorJitter(0.4, hue=0.1)])
    assert View(24, transform=steps).recipe().python is None
    plain, inverted = (
        items(View(24, transform=each).recipe(), [landscape()] * 9) for each in (None, v2.RandomInvert(1))
    )
    assert torch.equal(~torch.stack(plain), torch.stack(inverted))


def test_a_new_step_moves_no_other_steps_draws():
    steps = [v1.RandomResizedCrop(20), v1.RandomHorizontalFlip(), v1.ColorJitter(0.4, 0.4), v1.RandomRotation(30)]
    idle = [v1.RandomPosterize(8), v1.RandomVerticalFlip(0)]
    before, after = (
        items(choose_views({"recipe": v1.Compose(each)}).recipes[0], [landscape()] * 9)
        for each in (steps, [steps[0], *idle, *steps[1:]])
    )
    assert before == after
    assert len({each.tobytes() for each in before}) == 9


def test_letterbox_centres_the_whole_picture_on_grey():
    (made,) = items(View((20, 20), "letterbox").recipe(), [np.full((30, 60, 3), 200, np.uint8)])
    assert made[0, :, 7].tolist() == [114] * 5 + [200] * 10 + [114] * 5
    assert (made[:, 5:15] == 200).all()


@pytest.mark.parametrize("name", PRESETS)
def test_another_size_scales_every_view(name):
    assert [each.size for each in resized(preset(name, (448, 448)), (224, 112))] == [
        each.size for each in preset(name, (224, 112))
    ]


def test_the_explanation_shows_where_each_step_runs():
    def posterise(image):
        return image

    steps = [v1.RandomResizedCrop(8), posterise, v1.ToTensor(), v1.Normalize(0.5, 0.5)]
    recipes = choose_views({"recipe": [v1.Compose(steps), "simclr"], "size": None}).recipes
    assert explain(recipes).replace("Pillow", "kernel").splitlines() == [
        "View 1: whatever Python returns",
        "  kernel: RandomResizedCrop",
        "  Python: posterise (given a PIL picture; it is not a class that feedbench knows)",
        "  kernel: ToTensor, Normalize (if Python returns a PIL picture)",
        "Views 2 to 3: 3 x 224 x 224, uint8",
        "  kernel: RandomResizedCrop, RandomHorizontalFlip, ColorJitter, RandomGrayscale, GaussianBlur",
    ]
    assert python_notice(recipes).startswith("posterise runs in Python")
    assert python_notice(recipes[1:]) is None


def test_planning_makes_recipes_without_torch():
    code = "import sys; from feedbench.loading.recipes.choosing import recipes_of; recipes_of({'recipe': 'dino'})"
    subprocess.run([sys.executable, "-c", f"{code}; assert 'torch' not in sys.modules"], check=True)
