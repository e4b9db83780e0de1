"""`speed_up` delivers what the stock DataLoader does."""

import itertools
import pickle
import shutil

import numpy as np
import pytest
import speeding_cases
import torch
from exports import index_in
from loopback import run_ranks
from marked_folders import make_marked_folder
from PIL import Image, ImageOps
from speeding_cases import DATASETS, ORDERS, assert_same, mixing, plain
from torch.utils.data import DataLoader, TensorDataset
from torchvision import transforms
from torchvision.datasets import ImageFolder

import feedbench
from feedbench.errors import UserError
from feedbench.files import read_json


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return make_marked_folder(tmp_path_factory.mktemp("folder"))


@pytest.mark.parametrize("order", ORDERS)
@pytest.mark.parametrize("dataset", DATASETS)
def test_the_samples_labels_order_shapes_and_types_are_the_stock_loaders(folder, dataset, order):
    assert_same(lambda: DataLoader(own := DATASETS[dataset](folder), **ORDERS[order](own)))


def test_on_two_ranks_too_and_a_repeated_sample_gets_other_draws_on_each(folder, tmp_path):
    run_ranks(speeding_cases.__file__, folder, tmp_path)
    assert len({tuple(image) for rank in range(2) for image in read_json(tmp_path / f"{rank}.json")}) == 6


@pytest.mark.parametrize(
    "options",
    [
        {"collate_fn": mixing},
        {"collate_fn": mixing, "num_workers": 1},
        {"num_workers": 1, "persistent_workers": True},
    ],
)
def test_workers_and_a_collate_fn_are_kept_and_the_kernel_does_the_work(folder, monkeypatch, options):
    fast = assert_same(lambda: DataLoader(DATASETS["ConcatDataset"](folder), 4, shuffle=True, **options))
    monkeypatch.setattr(transforms.functional, "resize", None)
    assert len(list(fast)) == 9


def test_a_loader_that_a_framework_builds_from_the_parts_is_quick_too(folder, monkeypatch):
    stock = DataLoader(ImageFolder(folder, plain()), 4)
    fast, expected = pickle.loads(pickle.dumps(feedbench.speed_up(stock))), list(stock)
    monkeypatch.setattr(transforms.functional, "resize", None)
    rebuilt = DataLoader(fast.dataset, 4, num_workers=min(fast.num_workers, 1), worker_init_fn=fast.worker_init_fn)
    torch.testing.assert_close(list(rebuilt), expected, atol=0.017, rtol=0)
    assert not hasattr(fast.dataset, "__getitems__")


def test_steps_in_python_and_results_of_any_kind_are_delivered(folder):
    def two_views(image):
        return [plain()(image), {"small": plain(5)(image)}]

    assert "Python" in repr(assert_same(lambda: DataLoader(ImageFolder(folder, two_views), 4)))
    assert_same(lambda: DataLoader(ImageFolder(folder, transforms.ToTensor())))


def test_the_pictures_are_pillows_and_not_the_audits(folder, tmp_path):
    root, exif = shutil.copytree(folder, tmp_path / "copy"), Image.Exif()
    exif[0x0112] = 6
    Image.open(root / "ant/00.png").save(root / "ant/turned.jpg", exif=exif, quality=98, subsampling=0)
    Image.new("RGBA", (20, 20), (200, 10, 10, 0)).save(root / "bee/clear.png")
    Image.new("CMYK", (20, 20), (200, 10, 10, 30)).save(root / "cat/ink.jpg")
    assert_same(lambda: DataLoader(ImageFolder(root, plain()), 4))
    upright = transforms.Compose([ImageOps.exif_transpose, plain()])
    Image.linear_gradient("L").save(root / "ant/ramp.jpg", exif=exif)
    assert_same(lambda: DataLoader(ImageFolder(root, upright), 4))


def test_what_a_script_changes_between_epochs_holds(folder):
    dataset = ImageFolder(folder, plain())
    fast = feedbench.speed_up(DataLoader(dataset, 30))
    list(fast)
    dataset.transform, dataset.samples[0] = (
        transforms.Compose([transforms.CenterCrop(6), transforms.PILToTensor()]),
        dataset.samples[-1],
    )
    ((images, labels),) = fast
    assert (images.shape[1:], index_in(images)[:2], labels[:2].tolist()) == ((3, 6, 6), [29, 1], [2, 0])


def test_draws_differ_by_epoch_and_follow_torchs_seed(folder):
    recipe = transforms.Compose([transforms.RandomResizedCrop(8), transforms.ToTensor()])
    fast, epochs = feedbench.speed_up(DataLoader(ImageFolder(folder, recipe), 30)), []
    for seed in (0, None, 0):
        if seed is not None:
            torch.manual_seed(seed)
        epochs.append(next(iter(fast))[0])
    assert (torch.equal(epochs[0], epochs[1]), torch.equal(epochs[0], epochs[2])) == (False, True)


def test_a_sampler_need_not_end(folder):
    class Endless(torch.utils.data.Sampler):
        def __iter__(self):
            return itertools.cycle(range(30))

    batches = itertools.islice(feedbench.speed_up(DataLoader(ImageFolder(folder, plain()), 20, sampler=Endless())), 3)
    assert torch.cat([labels for _, labels in batches]).tolist() == [each // 10 for each in range(30)] * 2


def test_a_script_that_resumes_with_its_seed_gets_other_crops_in_another_epoch(folder):
    recipe, crops = transforms.Compose([transforms.RandomResizedCrop(8), transforms.PILToTensor()]), []
    for epoch in range(2):
        torch.manual_seed(0)
        sampler = torch.utils.data.DistributedSampler(dataset := ImageFolder(folder, recipe), 1, 0)
        sampler.set_epoch(epoch)
        ((images, _),) = feedbench.speed_up(DataLoader(dataset, 30, sampler=sampler))
        crops.append(images[np.argsort(list(sampler))])
    assert sum(map(torch.equal, *crops)) < 5


class Restarting:
    """Its own iterator, as the batch sampler of Lightning's predict is. It also fills one list again and again."""

    def __iter__(self):
        self.starts, self.batch = iter(range(0, 30, 10)), []
        return self

    def __next__(self):
        self.batch[:] = range(start := next(self.starts), start + 2)
        return self.batch


def test_a_batch_sampler_is_read_once_and_each_batch_as_it_comes(folder):
    fast = feedbench.speed_up(DataLoader(ImageFolder(folder, plain()), batch_sampler=Restarting()))
    assert [labels.tolist() for _, labels in itertools.islice(fast, 5)] == [[0, 0], [1, 1], [2, 2]]


def test_labels_that_are_text_come_as_the_stock_loaders(folder):
    stock = DataLoader(ImageFolder(folder, plain(), str), 12)
    assert [labels for _, labels in feedbench.speed_up(stock)] == [labels for _, labels in stock]


@pytest.mark.parametrize(
    ("transform", "arguments", "message"),
    [
        (plain(), {"size": 8}, "size cannot go with a transform"),
        (plain(), {"interpolation": "bicubic"}, "interpolation cannot go with recipe"),
        (None, {"size": 8}, "trains or validates"),
        (plain(), {"fields": ["padding"]}, "no field padding"),
    ],
)
def test_no_argument_gives_random_crops_or_a_false_field_unasked(folder, transform, arguments, message):
    with pytest.raises((ValueError, UserError), match=message):
        feedbench.speed_up(DataLoader(ImageFolder(folder, transform), 4), **arguments)


def test_the_arguments_hold_in_a_loader_that_is_built_from_the_parts_or_sped_up_again(folder):
    fast = feedbench.speed_up(DataLoader(ImageFolder(folder, plain()), 30, collate_fn=mixing), recipe=plain(5))
    parts = {"collate_fn": mixing, "num_workers": min(fast.num_workers, 1), "worker_init_fn": fast.worker_init_fn}
    for loader in (DataLoader(fast.dataset, 30, **parts), feedbench.speed_up(fast, workers=1)):
        assert next(iter(loader))["mixed"].shape == (30, 3, 5, 5)


@pytest.mark.parametrize("collate_fn", [None, lambda items: torch.utils.data.default_collate(items)])
def test_open_loaders_arguments_apply(folder, collate_fn):
    stock = DataLoader(ImageFolder(folder, plain()), 4, collate_fn=collate_fn)
    images, labels, fields = next(
        iter(feedbench.speed_up(stock, dtype=torch.bfloat16, fields=["index"], device="meta"))
    )
    assert (images.dtype, {each.device.type for each in (images, labels, fields["index"])}) == (
        torch.bfloat16,
        {"meta"},
    )


def test_channels_last_is_one_argument_either_way(folder):
    fast = feedbench.speed_up(DataLoader(ImageFolder(folder, plain()), 4), contiguous=False)
    assert next(iter(fast))[0].is_contiguous(memory_format=torch.channels_last)
    assert "contiguous=True" in fast.explain()
    assert next(iter(feedbench.open_loader(folder, size=8, contiguous=True)))[0].is_contiguous()
    assert np.asarray(fast.show(4))[6:198, 6:198, 2].max() == 0


class WithPaths(ImageFolder):
    def __getitem__(self, index):
        return *super().__getitem__(index), self.samples[index][0]


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (WithPaths, r"WithPaths has its own __getitem__.*zip\(\*dataset.samples\); dataset = feedbench.open_files"),
        (lambda folder: ImageFolder(folder, loader=Image.open), "its loader is PIL.Image.open"),
        (lambda folder: ImageFolder(folder) + TensorDataset(torch.zeros(3)), "which pictures TensorDataset delivers"),
    ],
)
def test_a_dataset_that_is_not_known_is_refused_by_name(folder, make, message):
    with pytest.raises(UserError, match=message):
        feedbench.speed_up(DataLoader(make(folder)))


def test_what_the_dataloader_settles_is_refused_as_an_argument(folder):
    stock = DataLoader(ImageFolder(folder, plain()))
    with pytest.raises(ValueError, match="so it has no exclude"):
        feedbench.speed_up(stock, exclude=[1])
    with pytest.raises(UserError, match="speed up the stock DataLoader first"):
        feedbench.speed_up(feedbench.watch(stock))
    assert len(list(feedbench.watch(feedbench.speed_up(stock)))) == 30
