"""Crop settings, views, fields, normalising, and the Dataset for other pipelines."""

import shutil

import numpy as np
import pyarrow as pa
import pytest
import torch
from conversions import convert, engines_of
from exports import COUNT, KEPT, box_of, index_in, label_of
from pictures import picture
from PIL import Image
from torch.utils.data import DataLoader
from torchvision import transforms

import feedbench
from feedbench.errors import UserError
from feedbench.loading.devices import BatchViews, Delivery
from feedbench.loading.engines.choice import make_engine
from feedbench.loading.engines.protocol import UnsupportedError
from feedbench.loading.engines.settings import Settings
from feedbench.loading.recipes.choosing import choose_views
from feedbench.loading.samples.export import ExportSamples
from feedbench.preparing.export.columns import _laid_out

MEAN, STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
BOTH = [("hdf5_packed", "threads"), ("webdataset", "torch")]


def first_batch(folder, **options):
    return next(
        iter(feedbench.open_loader(folder, **{"size": 16, "batch_size": COUNT, "workers": 0, "seed": 0, **options}))
    )


def assert_on_object(image, crop, index):
    """The source's box, mapped through the crop, covers the red pixels and no others."""
    (left, top, width, height, flip), (x, y, wide, high) = crop.tolist(), box_of(index)
    across = (np.arange(image.shape[2]) + 0.5) / image.shape[2]
    xs, ys = (
        left + width * (1 - across if flip else across),
        top + height * (np.arange(image.shape[1]) + 0.5) / image.shape[1],
    )
    depth = np.minimum.outer(np.minimum(ys - y, y + high - ys), np.minimum(xs - x, x + wide - xs))
    # A stored pixel is over two of the source's, and resizing blurs the edge by about one.
    red = image[0].numpy()
    assert (red[depth > 4] > 200).all()
    assert (red[depth < -4] < 55).all()
    return (depth > 4).any()


@pytest.mark.parametrize(("store", "engine"), BOTH)
def test_a_box_mapped_through_crop_lands_on_its_object_in_each_view(marked, store, engine):
    views = [{"size": (40, 32)}, {"pipeline": "eval", "size": (24, 36)}, {"pipeline": "resize", "size": 32}]
    images, _, fields = first_batch(marked(store), engine=engine, views=views, fields=["crop", "index"])
    assert [tuple(each.shape[1:]) for each in images] == [(3, 40, 32), (3, 24, 36), (3, 32, 32)]
    assert 0 < fields["crop"][0][:, 4].sum() < COUNT
    for view, crops in zip(images, fields["crop"], strict=True):
        assert sum(map(assert_on_object, view, crops, fields["index"].tolist())) > COUNT / 2


def test_the_crop_settings_shape_the_crops(marked):
    crops = first_batch(marked(), scale=(0.2, 0.3), ratio=(2, 2), flip=1, fields=["crop"])[2]["crop"]
    assert crops[:, 4].all()
    assert ((crops[:, 2] / crops[:, 3] - 2).abs() < 0.2).all()
    assert ((crops[:, 2] * crops[:, 3] / 112 / 88 - 0.25).abs() < 0.09).all()
    crops = first_batch(marked(), pipeline="eval", crop_pct=0.5, fields=["crop"])[2]["crop"]
    assert sorted(set(crops[:, 3].round().tolist())) == [40, 44, 48]


def test_views_draw_their_own_crops_and_run_their_own_transforms(marked):
    (first, second, third), _ = first_batch(marked(), views=[{}, {}, {"transform": torch.zeros_like}])
    assert torch.equal(first, first_batch(marked())[0])
    assert (torch.equal(first, second), index_in(first) == index_in(second), third.any()) == (False, True, False)


@pytest.mark.parametrize(("store", "engine"), BOTH)
@pytest.mark.parametrize("dtype", [None, torch.bfloat16])
def test_normalised_values_are_torchvisions(marked, store, engine, dtype):
    pixels, labels = first_batch(marked(store), engine=engine)
    expected = transforms.Normalize(MEAN, STD)(pixels / 255).to(dtype or torch.float32)
    images, _ = first_batch(marked(store), engine=engine, dtype=dtype, mean=MEAN, std=STD)
    assert (images.dtype, torch.equal(images, expected)) == (expected.dtype, True)
    delivery = Delivery(torch.device("cpu"), choose_views({"dtype": dtype, "mean": MEAN, "std": STD}).recipes)
    assert torch.equal(next(delivery(iter([(BatchViews((pixels,)), labels)])))[0].images[0], expected)


@pytest.mark.parametrize(("store", "engine"), BOTH)
def test_a_device_normalises_and_erases_as_the_kernel_does(marked, store, engine):
    crop = [transforms.RandomResizedCrop(16), transforms.ToTensor(), transforms.Normalize(MEAN, STD)]
    given = [transforms.Compose([*crop, transforms.RandomErasing(1, value=value)]) for value in ("random", 7)]
    recipes = choose_views({"recipe": given}).recipes
    settings = Settings(COUNT, 0, tuple(recipe.as_bytes() for recipe in recipes))
    (batch,) = make_engine(engine, ExportSamples(marked(store)), settings).epoch(0)
    travelled = BatchViews((batch.images, *batch.other_views), batch.rows)
    assert {each.dtype for each in travelled.images} == {torch.uint8}
    (((noisy, painted), _),) = next(Delivery(torch.device("cpu"), recipes)(iter([(travelled,)])))
    expected, _ = first_batch(marked(store), engine=engine, recipe=given, size=None, seed=0)
    assert (torch.equal(noisy, expected[0]), torch.equal(painted, expected[1])) == (True, True)
    assert (painted == 7).flatten(1).any(dim=1).all()


@pytest.mark.parametrize("device", ["meta", "cuda"])
def test_batches_arrive_on_the_device(marked, device):
    if device == "cuda" and not torch.cuda.is_available():
        with pytest.raises(ValueError, match="finds no CUDA device"):
            first_batch(marked(), device=device)
        return
    options = {"views": [{}, {"size": 8}], "fields": ["crop", "path"], "dtype": torch.float16, "batch_size": 4}
    there, here = (
        list(feedbench.open_loader(marked(), size=16, seed=0, device=each, **options)) for each in (device, None)
    )
    for (images, labels, fields), expected in zip(there, here, strict=True):
        assert {each.device.type for each in (*images, labels, *fields["crop"])} == {device}
        assert (images[1].dtype, fields["path"]) == (torch.float16, expected[2]["path"])
        assert device == "meta" or torch.allclose(images[0].cpu(), expected[0][0], atol=1e-3)


def test_ffcv_takes_crop_settings_and_names_what_it_cannot_do(marked):
    if "ffcv" not in engines_of("ffcv"):
        pytest.skip("FFCV is not installed")
    options = {"pipeline": "eval", "size": (10, 20), "crop_pct": 0.7, "dtype": torch.float32}
    ours, theirs = (first_batch(marked("ffcv"), engine=name, **options)[0] for name in ("threads", "ffcv"))
    assert (ours - theirs).abs().mean() < 0.02
    for options, what in (({"views": [{}, {}]}, "cut several views"), ({"fields": ["crop"]}, "tell its crops")):
        with pytest.raises(UnsupportedError, match=f"the ffcv engine cannot {what}"):
            first_batch(marked("ffcv"), engine="ffcv", **options)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"views": [{"sice": 8}]}, 'did you mean "size"'),
        ({"views": 2}, "a list of dicts"),
        ({"scale": (1, 0.5)}, "scale is"),
        ({"size": (8, 0)}, "size must be a whole number"),
        ({"weights": [1, 2]}, "the split has 47 samples"),
        ({"weights": [0] * COUNT}, "one at least must be above 0"),
        ({"weights": "balanced", "shuffle": False}, "cannot go with shuffle=False"),
        ({"mean": (123.7, 116.3, 103.5)}, "divide .* by 255"),
        ({"dtype": torch.uint8, "mean": 0.5}, "dtype must be"),
        ({"fields": ["captions"]}, 'did you mean "caption"'),
    ],
)
def test_a_mistaken_argument_is_explained(marked, options, message):
    with pytest.raises((ValueError, UserError), match=message):
        first_batch(marked(), **options)


def test_a_stream_says_that_it_cannot_draw_by_weights(marked):
    with pytest.raises(UnsupportedError, match="read from end to end"):
        first_batch(marked("webdataset"), weights="balanced")


def test_a_size_beyond_the_stored_pictures_warns(marked, recwarn):
    first_batch(marked(), size=40)
    assert not [each for each in recwarn if "enlarged" in str(each.message)]
    with pytest.warns(UserWarning, match="41 x 41 is larger than most stored pictures"):
        first_batch(marked(), size=41)


def test_an_export_without_columns_gives_paths_and_says_how_to_get_crops(marked, tmp_path):
    folder = shutil.copytree(marked(), tmp_path / "moved", ignore=shutil.ignore_patterns("*fields.*"))
    images, _, fields = first_batch(folder, fields=["path"])
    assert fields["path"] == [f"é{index}.png" for index in index_in(images)]
    with pytest.raises(UserError, match="Run the export target again"):
        first_batch(folder, fields=["crop"])


@pytest.mark.parametrize(
    ("cells", "layout", "values", "lengths"),
    [
        ([1, None], "array", [1, np.nan], [1, 1]),
        ([[[1, 2]], [], None, [[3, 4], [5, 6]]], "ragged", [[1, 2], [3, 4], [5, 6]], [1, 0, -1, 2]),
        ([[[1], [2, 3]]], "json", list(b"[[1], [2, 3]]"), [13]),
        ([2**60 + 1, None], "json", list(b"1152921504606846977null"), [19, 4]),
    ],
)
def test_a_kept_column_loses_nothing(cells, layout, values, lengths):
    np.testing.assert_equal(_laid_out(pa.array(cells)), (layout, np.array(values), np.array(lengths)))


@pytest.mark.filterwarnings("ignore:.*shuffling sampler is slow")
@pytest.mark.parametrize(
    "store", ["folder", "hdf5_packed", "lmdb", "hdf5", "pytables", "parquet", "webdataset", "ffcv"]
)
def test_the_dataset_stands_in_for_image_folder(marked, store):
    pipeline = transforms.Compose([transforms.Resize((8, 8)), transforms.PILToTensor()])
    dataset = feedbench.open_dataset(marked(store), transform=pipeline, fields=["index", "crop", *KEPT[:2]])
    assert (dataset.classes, dataset.targets) == (["a", "b", "c"], [label_of(each) for each in dataset.indices])
    assert dataset.samples[-1] == (f"é{dataset[-1][2]['index']}.png", dataset[-1][1])
    ((images, labels, fields),) = DataLoader(dataset, COUNT, shuffle=True, num_workers=1)
    indices = index_in(images)
    assert (sorted(indices), fields["index"].tolist()) == (list(range(COUNT)), indices)
    assert labels.tolist() == [label_of(each) for each in indices]
    assert fields["caption"] == [f'picture "{each}" ✓' for each in indices]
    assert fields["crop"].round().tolist() == [[0, 0, 112, 80 + each % 3 * 8, 0] for each in indices]


def test_the_dataset_finds_each_format_in_a_tar(tmp_path):
    (tmp_path / "images/a").mkdir(parents=True)
    pictures = [picture(seed, 20 + seed) for seed in range(4)]
    for number, suffix in enumerate(("bmp", "png", "bmp", "ppm")):
        Image.fromarray(pictures[number]).save(tmp_path / f"images/a/{number}.{suffix}")
    dataset = feedbench.open_dataset(convert(tmp_path / "images", "webdataset", "original", tmp_path / "store"))
    assert [np.array_equal(image, each) for (image, _), each in zip(dataset, pictures, strict=True)] == [True] * 4
