"""Masks and boxes through the loader, against torchvision v2 under the same parameters."""

import json
import re
import runpy
import shutil
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
from conversions import pack, readable_rows
from in_process import InProcess
from PIL import Image
from torchvision import tv_tensors
from torchvision.transforms import v2

import feedbench
from feedbench.errors import UserError
from feedbench.loading.encoding_names import parse_encoding
from feedbench.loading.engines.choice import obstacle
from feedbench.loading.engines.moving import Ragged
from feedbench.loading.engines.settings import Settings
from feedbench.loading.fields import Fields
from feedbench.loading.pictures.formats import BrokenImageError
from feedbench.loading.pictures.masks import mask_values
from feedbench.preparing.encoding import parts
from feedbench.preparing.sources.pictures import map_pictures

FIELDS = ["index", "mask", "boxes", "box_labels"]
NAMES, VALUES, COUNT = ["cat", "dog"], [7, 300], 9
FILL = {tv_tensors.Mask: 255, "others": 0}


@pytest.fixture(scope="module")
def scenes(tmp_path_factory):
    """Dark pictures with a red cat on the left and a green dog on the right, or with one of them, or with neither."""
    (folder := tmp_path_factory.mktemp("scenes") / "images" / "a").mkdir(parents=True)
    made = {"paths": [], "masks": [], "boxes": []}
    for number in range(COUNT):
        chance = np.random.default_rng(number)
        height, width = chance.integers(60, 100, 2)
        pixels, mask, boxes = np.full((height, width, 3), 30, np.uint8), np.zeros((height, width), np.uint16), []
        for label in [[0, 1], [1], [0, 1], [], [0]][number % 5]:
            left, top = chance.integers(0, 9) + label * (width // 2), chance.integers(0, 20)
            right, bottom = left + chance.integers(15, 22), top + chance.integers(20, 40)
            pixels[top:bottom, left:right, label], mask[top:bottom, left:right] = 230, VALUES[label]
            boxes.append([left, top, right, bottom, NAMES[label]])
        Image.fromarray(pixels).save(picture := folder / f"{number}.jpg", quality=98, subsampling=0)
        Image.fromarray(mask).save(file := folder.parent.parent / f"{number}.png")
        for name, value in zip(made, (picture, file, boxes), strict=True):
            made[name].append(value)
    return made


def exported(scenes, store, encoding, folder, monkeypatch):
    source, rows, classes = readable_rows(scenes["paths"][0].parents[1])
    rows = rows.assign(
        boxes=[[float(edge) for box in own for edge in box[:4]] for own in scenes["boxes"]],
        box_labels=[[NAMES.index(box[4]) for box in own] for own in scenes["boxes"]],
    )

    def with_masks(source, rows, use, threads):
        def one(entry, picture):
            return use(entry, replace(picture, mask=mask_values(scenes["masks"][entry.number].read_bytes())))

        return map_pictures(source, rows, one, threads)

    monkeypatch.setattr(parts, "map_pictures", with_masks)
    list(parts.write_part(source, rows, parse_encoding(encoding), 0, folder / "part", 1, lambda *_: None))
    return pack(folder, store, classes, shard_samples=4, encoding=encoding)


def stock(scenes, index, transform):
    image, own = Image.open(scenes["paths"][index]), scenes["boxes"][index]
    corners = torch.tensor([box[:4] for box in own], dtype=torch.float32).reshape(-1, 4)
    target = {
        "masks": tv_tensors.Mask(np.asarray(Image.open(scenes["masks"][index])).astype(np.int32)),
        "boxes": tv_tensors.BoundingBoxes(corners, format="XYXY", canvas_size=image.size[::-1]),
        "labels": torch.tensor([NAMES.index(box[4]) for box in own], dtype=torch.int64),
    }
    target = transform(image, target)[1]
    boxes, kept = v2.functional.sanitize_bounding_boxes(v2.functional.clamp_bounding_boxes(target["boxes"]))
    return target["masks"].long(), boxes, target["labels"][kept]


def samples_of(loader):
    for images, _, fields in loader:
        yield from zip(images, *(fields[name] for name in FIELDS), strict=True)


def assert_same(found, expected):
    for ours, theirs in zip(found, expected, strict=True):
        torch.testing.assert_close(ours.as_subclass(torch.Tensor), theirs.as_subclass(torch.Tensor), atol=0.01, rtol=0)


def assert_in_line(image, mask, boxes, labels):
    """The mask covers what the picture shows, and each box is that of its mask."""
    assert set(mask.unique().tolist()) <= {0, 255, *VALUES}
    for label, value in enumerate(VALUES):
        shown, outline = image[label] > 130, torch.nn.functional.max_pool2d((mask == value)[None].float(), 9, 1, 4)[0]
        assert not (shown & (outline == 0)).any()
        if (mask == value).sum() > 150:
            assert shown[mask == value].float().mean() > 0.6
            (box,), (rows, columns) = boxes[labels == label], torch.where(mask == value)
            edges = torch.stack([columns.min(), rows.min(), columns.max() + 1, rows.max() + 1])
            assert (box - edges).abs().max() <= 4


FIXED = {
    "resize": [v2.Resize((37, 53))],
    "flip, then resize": [v2.RandomHorizontalFlip(1), v2.RandomVerticalFlip(1), v2.Resize((110, 53))],
    "resize, then crop": [v2.Resize(77), v2.RandomHorizontalFlip(1), v2.CenterCrop((40, 30))],
    "pad": [v2.CenterCrop(50), v2.Pad([1, 2, 3, 4], FILL)],
    "rotate": [
        v2.Resize((64, 64)),
        v2.RandomRotation((31, 31), fill=FILL),
        v2.ColorJitter(0.4, 0.4),
        v2.RandomInvert(1),
    ],
    "affine": [v2.RandomAffine((-17, -17), scale=(1.3, 1.3), shear=(9, 9), fill=FILL), v2.CenterCrop(55)],
    "in Python": [v2.Resize((60, 50)), v2.Lambda(lambda each: each), v2.RandomHorizontalFlip(1), v2.CenterCrop(40)],
    "last in Python": [v2.Resize((60, 50)), lambda *both: v2.RandomVerticalFlip(1)(*both)],
}


@pytest.mark.parametrize("name", FIXED)
@pytest.mark.parametrize("kernel", ["", "off"])
def test_each_step_moves_masks_and_boxes_as_torchvision_does(scenes, name, kernel, monkeypatch):
    monkeypatch.setenv("FEEDBENCH_KERNEL", kernel)
    transform = v2.Compose([*FIXED[name], v2.ToImage()])
    files = feedbench.open_files(**scenes)
    loader = feedbench.open_loader(files, recipe=transform, fields=FIELDS, batch_size=4, engine="threads")
    assert loader.box_classes == NAMES
    dataset = feedbench.open_files(**scenes, transform=transform, fields=FIELDS)
    for _, index, *found in samples_of(loader):
        assert_same(found, expected := stock(scenes, index, transform))
        image, _, fields = dataset[index]
        assert_same([fields[name] for name in FIELDS[1:]], expected)
        assert isinstance(fields["mask"], tv_tensors.Mask)
        assert fields["boxes"].canvas_size == image.shape[1:]


RANDOM = {
    "segmentation": {"recipe": "segmentation", "size": 64},
    "scale_jitter": {"recipe": "scale_jitter", "size": 96},
    "letterbox": {"pipeline": "letterbox", "size": 80},
    "crop": {"size": 64, "scale": (0.4, 1)},
    "eval": {"size": 64, "pipeline": "eval"},
    "zoom out": {"recipe": v2.Compose([v2.RandomZoomOut(FILL, (1, 2)), v2.Resize((90, 90)), v2.ToImage()])},
}


@pytest.mark.parametrize("name", RANDOM)
def test_masks_and_boxes_stay_on_what_the_picture_shows(scenes, name):
    loader = feedbench.open_loader(feedbench.open_files(**scenes), fields=FIELDS, batch_size=4, **RANDOM[name])
    for _ in range(4):
        for image, _, *moved in samples_of(loader):
            assert_in_line(image, *moved)


@pytest.mark.filterwarnings("ignore:.*larger than most stored pictures")
@pytest.mark.parametrize(
    ("store", "encoding", "options"),
    [
        ("hdf5_packed", "original", {}),
        ("hdf5_packed", "tiled", {"engine": "torch", "workers": 1}),
        ("webdataset", "raw", {"workers": 0}),
        ("folder", "jpeg-48-90", {}),
        ("lmdb", "yuv-48", {}),
    ],
)
def test_an_export_delivers_what_its_source_does(scenes, store, encoding, options, tmp_path, monkeypatch):
    export, transform = exported(scenes, store, encoding, tmp_path, monkeypatch), v2.Compose(FIXED["resize"])
    loader = feedbench.open_loader(export, recipe=transform, fields=FIELDS, batch_size=4, **options)
    found = list(samples_of(loader))
    assert len(found) == COUNT
    for image, index, mask, *others in found:
        whole, *expected = stock(scenes, index, transform)
        assert_same(others, expected)
        assert_in_line(image, mask, *others)
        assert (mask != whole).float().mean() <= 0.06 * ("48" in encoding)


def test_only_an_export_with_masks_has_the_new_format_and_some_engines_refuse_them(scenes, tmp_path):
    (tmp_path / "masks").mkdir()
    for mask in scenes["masks"]:
        shutil.copy(mask, tmp_path / "masks")
    settings = {"images": str(scenes["paths"][0].parent), "export": {"store": "hdf5_packed", "encoding": "original"}}
    for version, source in ((2, {}), (3, {"masks": str(tmp_path / "masks")})):
        export = InProcess(tmp_path / f"work{version}", source=source, **settings).export()
        assert json.loads((export / "feedbench.json").read_text())["format_version"] == version
    assert obstacle("ffcv", Settings(4, 0, moved=("mask",))) == "deliver masks or boxes"


def test_each_view_has_its_own_and_a_join_matches_the_boxes_classes(scenes):
    def files(*rows):
        return feedbench.open_files(**{name: [each[row] for row in rows] for name, each in scenes.items()})

    order, views = [1, 6, 3, 0, 4], [v2.Compose(FIXED[name]) for name in ("pad", "flip, then resize")]
    loader = feedbench.open_loader([files(1, 6, 3), files(0, 4)], recipe=views, fields=FIELDS, exclude=[1])
    assert loader.box_classes == ["dog", "cat"]
    ((_, _, fields),) = loader
    for view, transform in enumerate(views):
        for row, index in enumerate(fields["index"]):
            mask, boxes, labels = (fields[name][view][row] for name in FIELDS[1:])
            assert_same((mask, boxes, 1 - labels), stock(scenes, order[index], transform))
    plain = feedbench.open_loader([files(1, 6, 3), files(0, 4)], recipe=views, exclude=[1])
    assert 0.05 < (np.asarray(loader.show()) != np.asarray(plain.show())).any(axis=2).mean() < 0.5


def test_masks_travel_to_a_device_in_16_bits_and_arrive_whole(scenes):
    files = feedbench.open_files(**scenes)
    loader = feedbench.open_loader(files, size=16, fields=FIELDS, device="meta", batch_size=COUNT)
    ((_, _, fields),) = loader
    assert (fields["mask"].dtype, fields["mask"].is_meta, fields["boxes"][0].is_meta) == (torch.int64, True, True)
    narrow = torch.from_numpy(np.array([[[0, 40000, 65535]]], np.uint16).view(np.int16))
    values = {"mask": (narrow,), "boxes": (Ragged(torch.zeros(0, 4), [0]),)}
    delivered = Fields(files.selection.samples, ["mask", "boxes"]).delivered(values, as_list=False)
    assert delivered["mask"].tolist() == [[[0, 40000, 65535]]]


def test_what_would_leave_a_target_behind_is_refused(scenes, tmp_path):
    files = feedbench.open_files(**scenes)
    with pytest.raises(UserError, match="takes only a picture"):
        feedbench.open_loader(
            files, recipe=v2.Compose([v2.Resize((9, 9)), lambda image: image.rotate(9)]), fields=FIELDS
        )
    with pytest.raises(UserError, match='no field "mask", since it has no masks'):
        feedbench.open_loader(feedbench.open_files(scenes["paths"]), fields=["mask"])
    with pytest.raises(UserError, match=r"row 0 of boxes has \[9, 9, 5, 5\]"):
        feedbench.open_files(scenes["paths"][:1], boxes=[[[9, 9, 5, 5]]])
    with pytest.raises(UserError, match="9 paths, but 1 masks"):
        feedbench.open_files(scenes["paths"], masks=scenes["masks"][:1])
    with pytest.raises(UserError, match=r"its mask .*1\.png: is \d+ x \d+, but its picture is"):
        list(
            feedbench.open_loader(
                feedbench.open_files(scenes["paths"][:1], masks=scenes["masks"][1:2]), fields=["mask"]
            )
        )


@pytest.mark.parametrize(("task", "options"), [("segmentation", "--classes 301 --masks"), ("detection", "--boxes")])
def test_an_example_trains_a_torchvision_model(scenes, task, options, tmp_path, monkeypatch, capsys):
    for picture, mask, boxes in zip(*scenes.values(), strict=True):
        width, height = Image.open(picture).size
        shares = [
            np.divide([a + c, b + d, 2 * (c - a), 2 * (d - b)], [2 * width, 2 * height] * 2) for a, b, c, d, _ in boxes
        ]
        lines = [" ".join(map(str, [NAMES.index(box[4]), *own])) for box, own in zip(boxes, shares, strict=True)]
        if task == "detection":
            (tmp_path / f"{picture.stem}.txt").write_text("\n".join(lines))
        else:
            (tmp_path / mask.name).write_bytes(mask.read_bytes())
    script = str(Path(__file__).parents[2] / f"examples/train_{task}.py")
    arguments = [str(picture.parent), "--size", "64", "--batch-size", "5", *options.split(), str(tmp_path)]
    monkeypatch.setattr(sys, "argv", [script, *arguments])
    runpy.run_path(script, run_name="__main__")
    assert re.fullmatch(r"epoch 0: 1 batches, loss \d+\.\d+\n", capsys.readouterr().out)


def saved(image, tmp_path, name="mask.png", **options):
    image.save(tmp_path / name, **options)
    return (tmp_path / name).read_bytes()


def test_a_mask_file_keeps_its_values(tmp_path):
    values = np.arange(12, dtype=np.uint8).reshape(3, 4)
    (palette := Image.fromarray(values)).putpalette(list(range(255, 219, -1)))
    for image, expected in (
        (palette, values),
        (Image.fromarray(values), values),
        (Image.fromarray(values).convert("RGB"), values),
        (Image.fromarray(values).convert("LA"), values),
        (Image.fromarray(values > 5), values > 5),
        (Image.fromarray(values.astype(np.uint16) * 5000), values.astype(int) * 5000),
    ):
        assert np.array_equal(mask_values(saved(image, tmp_path)), expected)
    painted = saved(palette.convert("RGB"), tmp_path)
    colours = {(255 - 3 * value, 254 - 3 * value, 253 - 3 * value): value for value in range(12)}
    assert np.array_equal(mask_values(painted, colours), values)
    for content, given, cause in (
        (painted, None, "painted in colours"),
        (painted, {(0, 0, 0): 0}, r"the colour \(255, 254, 253\)"),
        (saved(Image.fromarray(values), tmp_path, "mask.jpg"), None, "JPEG"),
        (saved(Image.fromarray(values.astype(np.int32) - 1), tmp_path, "mask.tif"), None, "from -1 to 10"),
    ):
        with pytest.raises(BrokenImageError, match=cause):
            mask_values(content, given)
