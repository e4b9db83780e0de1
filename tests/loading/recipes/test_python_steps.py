"""Steps that are not translated: their place, their types, and their random numbers."""

import random

import numpy as np
import pytest
import torch
from exports import COUNT
from PIL import Image, ImageOps
from recipe_runs import InMemory, items, landscape
from torchvision import transforms as v1
from torchvision.transforms import v2

import feedbench
from feedbench.errors import UserError
from feedbench.loading.engines.rendering import Renderer
from feedbench.loading.engines.settings import Settings
from feedbench.loading.feed import make_feed
from feedbench.loading.recipes.choosing import choose_views
from feedbench.loading.recipes.translation import translate
from feedbench.loading.samples.export import ExportSamples

GLOBAL_GENERATOR = np.random.default_rng(0)


class Brighter(v1.ColorJitter):
    def forward(self, image):
        return image.point(lambda value: min(255, value + 9))


def hooked():
    step = v1.RandomInvert(1)
    step.register_forward_hook(lambda module, given, made: ImageOps.mirror(made))
    return step


def with_another_setting():
    step = v1.RandomInvert(1)
    step.strength = 0.5
    return step


@pytest.mark.parametrize(
    "step",
    [
        Brighter(),
        hooked(),
        with_another_setting(),
        v1.Lambda(ImageOps.flip),
        v1.RandomApply([ImageOps.flip], 1),
        v1.RandomApply([v1.CenterCrop(30)], 1),
        v1.RandomRotation((30, 30), expand=True),
        v1.Resize(30, v1.InterpolationMode.BOX),
        lambda image: image.convert("L"),
        v1.Compose([np.array, v1.ToPILImage()]),
        v1.Compose([v2.ToImage(), lambda image: image.flip(1) if type(image).__name__ == "Image" else None]),
        v1.Compose([v1.ToTensor(), v1.ColorJitter((1.3, 1.3)), lambda image: image.view(3, -1, 8), v1.ToPILImage()]),
    ],
)
def test_an_unknown_step_runs_in_its_place_and_on_its_type(step):
    transform = v1.Compose([v1.CenterCrop(40), v1.RandomEqualize(1), step, v1.CenterCrop(24), v2.PILToTensor()])
    recipe = translate(transform)
    assert (recipe.python is not None, recipe.names[:2]) == (True, ("CenterCrop", "RandomEqualize"))
    assert torch.equal(items(recipe, [landscape()])[0], transform(Image.fromarray(landscape())))


def test_pictures_of_any_size_reach_a_first_step_whole_and_then_return_to_the_kernel():
    pictures, seen = [landscape(30 + number, 40 - number) for number in range(5)], []
    recipe = translate(v1.Compose([lambda image: seen.append(image) or image, v1.CenterCrop(20), v1.PILToTensor()]))
    assert (recipe.python.rest.python, recipe.python.rest.size) == (None, (20, 20))
    assert torch.stack(items(recipe, pictures)).shape == (5, 3, 20, 20)
    assert all(map(np.array_equal, seen, pictures))


def test_a_batch_of_several_sizes_or_a_crop_that_does_not_fit_names_its_files():
    def batch(transform, *sides):
        renderer = Renderer(InMemory([landscape(side, side) for side in sides]), [translate(transform)], 0)
        return renderer.batch(renderer.plan(np.arange(len(sides)), 0))[0]

    assert batch(v1.ToTensor(), 9, 9).shape == (2, 3, 9, 9)
    with pytest.raises(UserError, match=r"gives 0\.png and 2\.png different sizes"):
        batch(v1.ToTensor(), 9, 9, 8)
    for steps in ([v1.RandomCrop(9)], [ImageOps.flip, v1.RandomCrop(9)]):
        with pytest.raises(UserError, match=r"1\.png: the recipe crops 9 x 9 from a picture of 8 x 8"):
            batch(v1.Compose(steps), 9, 8)


@pytest.mark.parametrize(("engine", "workers"), [(None, 1), ("threads", 2)])
def test_any_result_is_collated_as_by_a_stock_loader(marked, engine, workers):
    crop = v1.Compose([v1.RandomResizedCrop(8), v1.ToTensor()])
    options = {"engine": engine, "workers": workers, "batch_size": 5}
    loader = feedbench.open_loader(marked(), recipe=lambda image: {"crops": [crop(image), crop(image)]}, **options)
    first, second = next(iter(loader))[0]["crops"]
    assert (first.shape, first.dtype, torch.equal(first, second)) == ((5, 3, 8, 8), torch.float32, False)


class Noisy:
    """Writes a draw of each kind of generator, and torch's number of threads, into its picture."""

    def __init__(self):
        self.own = {"numpy": np.random.default_rng(1), "python": random.Random(1), "torch": torch.Generator()}

    def __call__(self, image):
        drawn = [random.random(), np.random.rand(), torch.rand(()), GLOBAL_GENERATOR.random()]  # noqa: NPY002
        drawn += [self.own["numpy"].random(), self.own["python"].random(), torch.rand((), generator=self.own["torch"])]
        image[0, :7, :4] = torch.tensor([[*int(each * 2**32).to_bytes(4)] for each in drawn])
        image[1, 0, 0] = torch.get_num_threads()
        return image


def draws_by_index(loader):
    batches = [(images, fields["index"].tolist()) for images, _, fields in loader]
    assert {int(image[1, 0, 0]) for images, _ in batches for image in images} == {1}
    return {
        index: [bytes(row) for row in image[0, :7, :4].tolist()]
        for images, indices in batches
        for image, index in zip(images, indices, strict=True)
    }


def test_a_transforms_draws_depend_only_on_the_seed_the_epoch_and_the_sample(marked):
    def opened(**options):
        return feedbench.open_loader(marked(), size=8, transform=Noisy(), fields=["index"], **{"seed": 3} | options)

    loader = opened(workers=2, batch_size=4)
    first = draws_by_index(loader)
    loader.close()
    second, other_seed = draws_by_index(loader), draws_by_index(opened(workers=0, seed=4))
    assert len({each for epoch in (first, second, other_seed) for own in epoch.values() for each in own}) > 20.9 * COUNT
    for options in ({"engine": "threads", "workers": 2}, {"engine": "torch", "workers": 0, "batch_size": 7}):
        (loader := opened(**options)).set_epoch(1)
        assert draws_by_index(loader) == second


@pytest.mark.parametrize("engine", ["threads", "torch"])
def test_a_transform_leaves_the_training_loops_generators_and_threads_alone(marked, engine):
    def loop(batches):
        for seed in (random.seed, np.random.seed, torch.manual_seed):
            seed(0)
        return [(random.random(), np.random.rand(), float(torch.rand(())), torch.get_num_threads()) for _ in batches]  # noqa: NPY002

    before = torch.get_num_threads()
    torch.set_num_threads(3)
    try:
        loader = feedbench.open_loader(marked(), size=8, transform=Noisy(), engine=engine, workers=0, batch_size=9)
        assert loop(loader) == loop(range(len(loader)))
        assert len(
            draws_by_index(feedbench.open_loader(marked(), size=8, transform=Noisy(), engine=engine, fields=["index"]))
        )
    finally:
        torch.set_num_threads(before)


class Constant:
    level = 1

    def __call__(self, image):
        return torch.full_like(image, self.level)


def test_a_transform_that_the_loop_changes_is_followed_from_the_next_epoch(marked):
    crop, normalise, own = v1.CenterCrop(8), v1.Normalize(0, 1), Constant()
    known = feedbench.open_loader(marked(), recipe=v1.Compose([crop, v1.ToTensor(), normalise]), batch_size=COUNT)
    in_python = feedbench.open_loader(marked(), size=8, transform=own, workers=1)
    list(known), list(in_python)
    crop.size, normalise.mean, own.level = (6, 4), -7, 2
    ((images, _),) = known
    assert (images.shape[2:], bool(images.min() >= 7)) == ((6, 4), True)
    assert torch.cat([images for images, _ in in_python]).unique().tolist() == [2]


@pytest.mark.parametrize(
    ("recorded", "transform", "engine"),
    [
        ({}, v2.RandomInvert(), "threads"),
        ({}, lambda image: image, "torch"),
        ({"start_method": "spawn"}, Constant(), "torch"),
        ({"start_method": "spawn"}, lambda image: image, "threads"),
    ],
)
def test_python_steps_get_processes_where_they_can_reach_them_and_all_cores(
    marked, recorded, transform, engine, monkeypatch
):
    monkeypatch.setattr("feedbench.loading.arguments.own_cores", lambda _: 16)
    views, recorded = choose_views({"transform": transform}), recorded | {"engine": "threads", "workers": 2, "cores": 8}
    feed = make_feed(
        ExportSamples(marked()), views, Settings(4, 0, start_method=recorded.get("start_method")), None, {}, recorded
    )
    assert (feed.engine_name, feed.workers_among(1)) == (engine, 16)


def test_the_field_crop_is_refused_where_later_steps_move_the_picture(marked):
    feedbench.open_loader(marked(), recipe="simclr", size=8, fields=["crop"])
    with pytest.raises(ValueError, match="crop cannot tell how this recipe moves"):
        feedbench.open_loader(marked(), recipe="trivial_augment", size=8, fields=["crop"])


def test_a_dataset_translates_its_transform_again_only_when_that_changes(marked):
    steps = [v1.RandomApply(torch.nn.ModuleList([v1.RandomInvert(0)]), 1), v1.CenterCrop(8), v1.ToTensor()]
    dataset = feedbench.open_dataset(marked(), transform=v1.Compose([*steps, v1.Normalize(torch.zeros(3), 1)]))
    first, views = dataset[0][0], dataset.views
    assert dataset.views is views
    steps[0].transforms[0].p = 1
    assert torch.allclose(dataset[0][0], 1 - first)
    dataset.transform.transforms[-1].mean += 1
    assert torch.allclose(dataset[0][0], -first, atol=1e-6)
    dataset.transform.transforms.append(abs)
    assert torch.allclose(dataset[0][0], first, atol=1e-6)
