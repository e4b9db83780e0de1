"""`source.masks` and `source.boxes`, in the audit, in the export and in place."""

import io
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest
import torch
from datasets_as_published import advised, following, write_files, write_zip
from in_process import InProcess
from PIL import Image

from feedbench import open_dataset
from feedbench.errors import UserError

WIDTH, HEIGHT = 40, 20
EXPORT = {"store": "hdf5_packed", "encoding": "original"}


def saved(pixels, form="PNG", orientation=1):
    exif = Image.Exif()
    exif[0x0112] = orientation
    Image.fromarray(np.asarray(pixels)).save(content := io.BytesIO(), form, exif=exif if orientation > 1 else b"")
    return content.getvalue()


def photograph(orientation=1):
    return saved(np.full((HEIGHT, WIDTH, 3), 90, np.uint8), "JPEG", orientation)


def mask(value, dtype=np.uint8):
    """The value fills its left quarter."""
    return np.pad(np.full((HEIGHT, WIDTH // 4), value, dtype), ((0, 0), (0, 3 * WIDTH // 4)))


def voc(*objects, size=(WIDTH, HEIGHT)):
    box = "<bndbox><xmin>{}</xmin><ymin>{}</ymin><xmax>{}</xmax><ymax>{}</ymax></bndbox>"
    hand = f"<part><name>hand</name>{box.format(1, 1, 2, 2)}</part>"
    listed = "".join(f"<object>{hand}<name>{name}</name>{box.format(*own)}</object>" for name, *own in objects)
    return "<annotation><size><width>{}</width><height>{}</height></size>{}</annotation>".format(*size, listed)


def coco(boxes, size=(WIDTH, HEIGHT), categories=((3, "ant"), (7, "bee"))):
    """`boxes` has the category, left, top, width and height of each picture's."""
    return {
        "images": [{"id": name, "file_name": name, "width": size[0], "height": size[1]} for name in boxes],
        "annotations": [
            {"image_id": name, "category_id": category, "bbox": box} for name in boxes for category, *box in boxes[name]
        ],
        "categories": [{"id": number, "name": name} for number, name in categories],
    }


def targets_of(path, fields, **more):
    dataset = open_dataset(path, fields=["path", *fields], **more)
    return {each["path"]: [torch.as_tensor(each[name]).tolist() for name in fields] for _, _, each in dataset}


def everywhere(tmp_path, images, fields, **source):
    """What the export and reading in place agree on, and the run."""
    run = InProcess(tmp_path / "work", images=str(images), source=source, export=EXPORT)
    exported, manifest = targets_of(run.export(), fields), run.table("manifest.parquet")
    broken = manifest.loc[manifest["reason"].str.startswith("its "), "path"].tolist()
    assert targets_of(images, fields, source=source | {"exclude": broken or None}) == exported
    return exported, run


@pytest.mark.parametrize(
    ("given", "pairs"),
    [
        ("masks", "images/1.jpg:masks/1.png images/2.jpg:masks/2.png"),
        ("*_mask.png", "a/1.jpg:a/1_mask.png b/1.jpg:b/1_mask.png b/1_left.jpg:b/1_left_mask.png"),
        ("*/labels/*", "train/images/1.jpg:train/labels/1.png val/images/1.jpg:val/labels/1.png"),
        ("ann", "img/training/1.jpg:ann/train/1.png img/validation/1.jpg:ann/val/1.png"),
        ("gt/*_ids.png", "left/train/ulm/ulm_17_leftImg8bit.png:gt/train/ulm/ulm_17_gtFine_ids.png"),
        ("truth", "images/21_training.tif:truth/21_manual1.gif images/22_training.tif:truth/22_manual1.gif"),
        ("*.png", "1.jpg:1.png 2.jpg:2.png"),
    ],
)
def test_each_picture_gets_the_mask_of_its_name(tmp_path, given, pairs):
    expected = dict(pair.split(":") for pair in pairs.split())
    files = dict.fromkeys(expected, photograph()) | dict.fromkeys(expected.values(), saved(mask(1)))
    listing = following(write_files(tmp_path / "d", files), {"masks": given})
    found = (str(Path(file).relative_to(tmp_path / "d")) for file in listing.entries["mask"])
    assert dict(zip(listing.entries["path"], found, strict=True)) == expected
    assert not [warning for warning in listing.warnings if "mask" in warning]


def test_masks_may_lie_beside_an_archive_or_be_named_in_a_column(tmp_path):
    files = {"1.jpg": photograph(), "2.jpg": photograph(), "m/1.png": saved(mask(1)), "m/2.png": saved(mask(2))}
    folder = write_files(tmp_path, files | {"t.csv": "path,label,truth\n1.jpg,a,m/2.png\n2.jpg,b,"})
    assert following(folder / "t.csv", {"masks": "truth"}).entries["mask"].tolist() == [f"{folder}/m/2.png", ""]
    archive = write_zip(tmp_path / "all.zip", {"1.jpg": photograph(), "2.jpg": photograph()})

    def values():
        run = InProcess(tmp_path / "work", images=str(archive), source={"masks": "m"})
        return [own.tolist() for own in run.table("manifest.parquet")["mask_values"]]

    assert values() == [[0, 1], [0, 2]]
    (folder / "m/2.png").write_bytes(saved(mask(300, np.uint16)))
    assert values() == [[0, 1], [0, 300]]


@pytest.mark.parametrize(
    ("files", "keys", "cause"),
    [
        ("images/1.jpg m/1_a.png m/1_b.png", {"masks": "m"}, "could go with .*1_a.png or with .*1_b.png; narrow"),
        ("a/1.jpg b/1.jpg m/1.png", {"masks": "m"}, "could go with .*a/1.jpg or with .*b/1.jpg"),
        ("images/1.jpg m/2.png", {"masks": "m"}, "No picture is named like a mask"),
        ("images/1.jpg", {"masks": "absent"}, 'source.masks is "absent", which names no pictures'),
        ({"1.xml": "<annotation><object>"}, {"boxes": "."}, r"1.xml: cannot be read as VOC XML \(.*line 1"),
        ({"1.xml": voc(("a", 1, "", 3, 4))}, {"boxes": "."}, "a record lacks 'bndbox/ymin'"),
        ({"1.txt": "0 .5 .5 .1 .1\n0 20 10 4 4"}, {"boxes": "."}, "line 2 needs .* not pixels"),
        ({"1.txt": "cat .5 .5 .1 .1"}, {"boxes": "."}, "line 1 is not a class's number"),
        ({"a.json": coco({"1.jpg": [(3, 1, 2, 3)]})}, {"boxes": "a.json"}, "cannot be read as COCO JSON"),
    ],
)
def test_what_is_ambiguous_or_malformed_is_refused_with_its_cause(tmp_path, files, keys, cause):
    with pytest.raises(UserError, match=cause):
        following(write_files(tmp_path / "d", files if isinstance(files, str) else files | {"1.jpg": b""}), keys)


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_masks_keep_their_values_and_the_audit_reports_those_that_do_not_fit(tmp_path):
    palette = Image.fromarray(mask(5), "P")
    palette.putpalette(list(range(255, 0, -1)))
    palette.save(indexed := io.BytesIO(), "PNG")
    masks = {"deep": saved(mask(4000, np.uint16)), "indexed": indexed.getvalue(), "small": saved(mask(1)[:10])}
    masks |= {"spare": saved(mask(1)), "turned": saved(mask(2)), "half": saved(mask(3))}
    files = {f"images/{name}.jpg": photograph() for name in ("deep", "indexed", "small", "bare")}
    files |= {"images/turned.jpg": photograph(6), "images/half.jpg": photograph(3)}
    folder = write_files(tmp_path / "d", files | {f"masks/{name}.png": own for name, own in masks.items()})
    found, run = everywhere(tmp_path, folder / "images", ["mask"], masks="masks")
    expected = {"deep": mask(4000, int), "indexed": mask(5), "turned": np.rot90(mask(2), -1), "half": mask(3)}
    assert {path: np.squeeze(own).tolist() for path, own in found.items()} == {
        f"{name}.jpg": own.tolist() for name, own in expected.items()
    }
    told = run.warnings("tables/manifest.parquet")
    for words in (
        "No mask was found for 1 picture, such as .*bare.jpg",
        "No picture was found for 1 mask, such as .*spare.png",
        "small.png is 40 x 10, but its picture is 40 x 20",
        "such as turned.jpg, fits it only before its EXIF turn",
        "such as half.jpg, is assumed to be drawn after",
    ):
        assert pd.Series(told).str.contains(words).all(), words
    assert sorted(run.sample()[0]["path"]) == sorted(found)


def test_painted_masks_are_refused_with_a_setting_that_maps_them(tmp_path):
    painted = np.dstack([mask(128), mask(64), mask(0)])
    folder = write_files(tmp_path / "d", {"images/1.jpg": photograph(), "masks/1.png": saved(painted)})
    with pytest.raises(UserError, match="is painted in colours") as caught:
        following(folder, {"masks": "masks"})
    (keys,) = advised(str(caught.value))
    found, _ = everywhere(tmp_path, folder, ["mask"], masks="masks", **keys)
    assert np.array_equal(np.squeeze(found["images/1.jpg"]), mask(1))


def test_masks_of_black_and_white_get_a_warning_whose_setting_makes_them_classes(tmp_path):
    folder = write_files(tmp_path / "d", {"images/1.jpg": photograph(), "masks/1.png": saved(mask(255))})
    run = InProcess(tmp_path / "work", images=str(folder), source={"masks": "masks"})
    (keys,) = advised(run.warnings("tables/manifest.parquet"))
    run = InProcess(tmp_path / "work", images=str(folder), source={"masks": "masks", **keys})
    assert run.table("manifest.parquet")["mask_values"][0].tolist() == [0, 1]
    assert not run.warnings("tables/manifest.parquet")


@pytest.mark.parametrize(
    ("given", "files"),
    [
        ("xml", {"xml/1.xml": voc(("bee", 5, 3, 14, 12), ("ant", 1, 1, 40, 20)), "xml/2.xml": voc()}),
        ("txt", {"txt/1.txt": "1 .225 .35 .25 .5\r\n0 0 0 1 0 1 1\r\n", "txt/classes.txt": "ant\nbee\n"}),
        ("a.json", {"a.json": coco({"1.jpg": [(7, 4, 2, 10, 10), (3, 0, 0, 40, 20)], "2.jpg": []})}),
    ],
)
@pytest.mark.filterwarnings("ignore::UserWarning")
def test_each_format_of_boxes_has_its_own_convention(tmp_path, given, files):
    folder = write_files(tmp_path / "d", files | {"images/1.jpg": photograph(), "images/2.jpg": photograph()})
    (keys,) = advised(" ".join(following(folder, {}).warnings))
    assert keys == {"boxes": str(folder / given)}
    found, run = everywhere(tmp_path, folder, ["boxes", "box_labels"], **keys)
    assert np.allclose(found["images/1.jpg"][0], [[4, 2, 14, 12], [0, 0, 40, 20]])
    assert (found["images/1.jpg"][1], found["images/2.jpg"]) == ([1, 0], [[], []])
    assert run.dataset.summary.box_classes == ["ant", "bee"]


def test_coco_as_the_source_advises_its_own_boxes(tmp_path):
    files = {"1.jpg": photograph(), "a.json": coco({"1.jpg": [(7, 4, 2, 10, 10), (3, 0, 0, 40, 20)]})}
    (warning,) = following(path := write_files(tmp_path, files) / "a.json", {}).warnings
    listing = following(path, advised(warning)[0] | {"numbering": "written"})
    assert (listing.entries["given_boxes"][0][4::5].tolist(), listing.warnings) == ([7, 3], [])


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_the_audit_reports_boxes_that_are_empty_outside_or_for_another_size(tmp_path):
    objects = [("a", 9, 9, 8, 12), ("a", 50, 1, 60, 9), ("b", 31, 1, 49, 9)]
    files = {"odd.xml": voc(*objects), "resized.xml": voc(objects[2], size=(80, 40)), "spare.xml": voc()}
    folder = write_files(tmp_path / "d", files | dict.fromkeys(("odd.jpg", "resized.jpg", "bare.jpg"), photograph()))
    found, run = everywhere(tmp_path, folder, ["boxes", "box_labels"], boxes=".")
    assert found == {"odd.jpg": [[[30, 0, 40, 9]], [1]]}
    told = run.warnings("tables/manifest.parquet")
    for words in ("1 box without a width", "1 box wholly outside", "edge: 1 box", "of 80 x 40, but it is 40 x 20"):
        assert words in told
    assert "bare.jpg" in told
    assert "spare.xml" in told
    sheet = Image.open(io.BytesIO(run.table("contact_sheet.parquet")["png"][0]))
    assert sheet.getpixel((30, 8)) != sheet.getpixel((5, 15)) == (90, 90, 90)
    assert run.sample()[0]["boxes"][0].tolist() == [30, 0, 40, 9]


@pytest.mark.parametrize("orientation", [5, 6, 7, 8])
def test_boxes_that_were_drawn_before_the_exif_turn_stay_on_their_object(tmp_path, orientation):
    pixels = np.zeros((HEIGHT, WIDTH, 3), np.uint8)
    pixels[:8, 8:16] = 255
    folder = write_files(tmp_path, {"1.jpg": saved(pixels, "JPEG", orientation), "1.xml": voc(("a", 9, 1, 16, 8))})
    ((picture, _, found),) = open_dataset(folder, source={"boxes": "."}, fields=["boxes"])
    assert found["boxes"].tolist() == [list(picture.convert("L").point(lambda value: value > 128).getbbox())]


def test_the_blood_cells_give_the_same_boxes_from_voc_yolo_and_coco(real_data, tmp_path):
    classes, converted = ["Platelets", "RBC", "WBC"], {}
    for file in (real_data / "blood-cells/Annotations").iterdir():
        converted[f"{file.stem}.jpg"] = own = []
        for each in ElementTree.parse(file).iterfind("object"):
            x0, y0, x1, y1 = (int(each.findtext(f"bndbox/{edge}")) for edge in ("xmin", "ymin", "xmax", "ymax"))
            own.append((classes.index(each.findtext("name")), x0 - 1, y0 - 1, x1 - x0 + 1, y1 - y0 + 1))
    lines = {
        f"yolo/{name[:-4]}.txt": "\n".join(
            f"{label} {(x + w / 2) / 640:.6f} {(y + h / 2) / 480:.6f} {w / 640:.6f} {h / 480:.6f}"
            for label, x, y, w, h in own
        )
        for name, own in converted.items()
    }
    write_files(tmp_path, lines | {"coco.json": coco(converted, (640, 480), list(enumerate(classes)))})
    images, manifests = str(real_data / "blood-cells/JPEGImages"), []
    for boxes in ("Annotations", tmp_path / "yolo", tmp_path / "coco.json"):
        run = InProcess(tmp_path / "work", images=images, source={"boxes": str(boxes)})
        manifest = run.table("manifest.parquet")
        manifests.append([np.concatenate(manifest[name].tolist()) for name in ("boxes", "box_labels")])
    assert len(manifests[0][1]) == sum(map(len, converted.values())) > 400
    for corners, labels in manifests[1:]:
        assert np.allclose(corners, manifests[0][0], atol=0.01)
        assert np.array_equal(labels, manifests[0][1])
