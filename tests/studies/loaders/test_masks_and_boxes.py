"""A source with masks and boxes is timed with them, and verified."""

import json
from collections import deque
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image, ImageOps
from torchvision import transforms, tv_tensors
from torchvision.transforms import v2
from workflows import TINY_LOADERS

import feedbench
from feedbench.files import read_json
from feedbench.loading.recipes.stock import v2_steps
from feedbench.presenting.options import opening_lines
from feedbench.studies.loaders.measurement import engine_maker, engine_settings
from feedbench.studies.loaders.trial import Trial
from feedbench.studies.loaders.verification import VerificationError, verify
from feedbench.workflow.efforts import Preset

FIELDS = ["mask", "boxes", "box_labels"]


def annotate(images, folder):
    """Each mask is a box of its own value, with noise at the top. One picture is turned, and one has no box."""
    files, listed, boxes = sorted(images.glob("*/*")), [], []
    (turned := Image.Exif())[0x0112] = 6
    Image.open(files[0]).save(files[0], exif=turned)
    for number, file in enumerate(files):
        (width, height), name = ImageOps.exif_transpose(Image.open(file)).size, str(file.relative_to(images))
        mask = np.zeros((height, width), np.uint16)
        mask[20:60, 5 + number : 45 + number] = 250 + number
        mask[:8] = np.random.default_rng(number).integers(0, 9, (8, width))
        (path := (folder / "masks" / name).with_suffix(".png")).parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(mask).save(path)
        listed.append({"id": number, "file_name": name, "width": width, "height": height})
        own = [[5 + number, 20, 40, 40], [1, 1, 2, 2]] * (number != 3)
        boxes += [{"image_id": number, "category_id": kind, "bbox": box} for kind, box in enumerate(own)]
    kinds = [{"id": 0, "name": "large"}, {"id": 1, "name": "small"}]
    (folder / "boxes.json").write_text(json.dumps({"images": listed, "annotations": boxes, "categories": kinds}))
    return {"masks": str(folder / "masks"), "boxes": str(folder / "boxes.json")}


def check(trial, size, spoil=lambda moved: {}, pipeline="train"):
    settings = engine_settings(trial, 1, 8, recipe=None, seed=0, size=size, pipeline=pipeline)
    engine = engine_maker(trial)(settings)
    batches = (each._replace(moved=(each.moved[0] | spoil(each.moved[0]),)) for each in engine.epoch(0))
    try:
        deque(verify(batches, trial.references, pipeline, size, FIELDS))
    finally:
        engine.stop()


def changed(name, change):
    return lambda moved: {name: moved[name]._replace(values=change(moved[name].values))}


def without_boxes(moved):
    return {name: moved[name]._replace(values=moved[name].values[:0], counts=[0] * 8) for name in FIELDS[1:]}


SPOILS = [
    (lambda moved: {"mask": moved["mask"].roll(1, 0)}, "another mask"),
    (lambda moved: {"mask": moved["mask"].flip(2)}, "another mask"),
    (lambda moved: {"mask": moved["mask"] % 256}, "another mask"),
    (lambda moved: {"mask": None}, 'lacks the field "mask"'),
    (changed("boxes", lambda corners: corners + 8), "other boxes"),
    (changed("box_labels", lambda labels: 1 - labels), "other boxes"),
    (without_boxes, "other boxes"),
]


def test_masks_and_boxes_are_timed_verified_and_asked_for(workspace, images, tmp_path, monkeypatch):
    loaders = TINY_LOADERS | {"stores": ["in_place", "hdf5_packed", "ffcv"], "recipe": "segmentation"}
    loaders |= {"engines": ["threads", "ffcv"], "finalists": 1}
    targets = "results/run/recommendation.json", "results/run/tables/loaders.csv", "in_place", "export"
    monkeypatch.setattr("feedbench.workflow.efforts.CHECK_SECONDS", Preset("", "", 0.03, 0.03, 0.03))
    source = annotate(images, tmp_path)
    printed = workspace.run(*targets, images=images, source=source, loaders=loaders, effort="quick")
    assert "could not be checked" not in printed
    assert set(workspace.table("loaders.csv")[["store", "engine", "status"]].itertuples(index=False)) == {
        ("source", "imagefolder", "ok"),
        *((store, "threads", "ok") for store in loaders["stores"]),
        ("ffcv", "ffcv", "not measured: ffcv cannot deliver masks or boxes"),
    }

    assert f"fields={FIELDS}" in printed
    answer = read_json(workspace.path("recommendation.json"))
    for decision in ("in_place", "convert"):
        lines = opening_lines(answer | {"decision": decision, "engine": "threads"}, workspace.path(""))
        exec("\n".join(lines), names := {"feedbench": feedbench, "np": np})
        assert list(next(iter(names["loader"]))[2]) == FIELDS

    monkeypatch.chdir(workspace.folder)
    screened = [read_json(file)["trials"][0]["trial"] for file in Path().glob("*/cache/screen*/*/out/measured.json")]
    trials = {each["store"]: Trial(**each) for each in screened}
    assert len(trials) == 4
    for store, trial in trials.items():
        check(trial, 100, pipeline="square" if store == "source" else "train")
        check(trial, 100, pipeline="eval")
    for spoil, message in SPOILS:
        with pytest.raises(VerificationError, match=message):
            check(trials["hdf5_packed"], 100, spoil)


def test_a_list_of_files_is_not_recommended_for_masks(workspace, images, tmp_path, monkeypatch):
    monkeypatch.setattr("feedbench.workflow.efforts.CHECK_SECONDS", Preset("", "", 0.03, 0.03, 0.03))
    monkeypatch.setattr("feedbench.studies.advice.ladder.Ladder.baseline_will_do", lambda *_: False)
    monkeypatch.setattr("feedbench.studies.advice.ladder.Ladder.gains", lambda *_: True)
    monkeypatch.setattr("feedbench.studies.advice.recommendation.opens_in_place", lambda *_: False)
    loaders = TINY_LOADERS | {"stores": ["in_place"], "recipe": "segmentation"}
    del loaders["encodings"]
    targets = "results/run/recommendation.json", "results/run/tables/ranking.csv"
    source = annotate(images, tmp_path)
    workspace.run(*targets, images=images, source=source, loaders=loaders, effort="quick")
    assert "in_place" in workspace.table("ranking.csv")["store"].tolist()
    assert read_json(workspace.path("recommendation.json"))["decision"] != "in_place"


def test_the_baseline_runs_v1s_steps_in_their_v2_form():
    flip = transforms.RandomApply([transforms.RandomHorizontalFlip(1)], 1)
    steps = [transforms.Resize(4), flip, transforms.ColorJitter(0.1), transforms.PILToTensor()]
    mask = tv_tensors.Mask(torch.arange(16).view(4, 4))
    _, moved = v2.Compose(v2_steps(transforms.Compose(steps)))(Image.new("RGB", (4, 4)), mask)
    assert moved.tolist() == mask.flip(1).tolist()
