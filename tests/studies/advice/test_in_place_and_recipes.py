"""From the user's folder and transform to the line that they paste."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from answers import advise
from PIL import Image
from rankings import BASELINE
from workflows import TINY_LOADERS, stages

import feedbench
from feedbench.files import read_json
from feedbench.preparing.in_place import opens_in_place
from feedbench.preparing.sources.protocol import Source
from feedbench.presenting.options import opening_lines
from feedbench.presenting.report.answer import opening
from feedbench.workflow.planning.in_place import listing_keys

IN_PLACE = {BASELINE: [500] * 2, ("in_place", "original", "threads"): [2000] * 2}
MINE = """
from torchvision import datasets, transforms as T

def transform():
    return T.Compose([T.RandomResizedCrop(24), T.ColorJitter(0.4), T.ToTensor(), T.Normalize(0.5, 0.25)])

def dataset():
    return datasets.ImageFolder({images!r}, transform())
"""


def pasted(workspace, answer):
    exec("\n".join(opening_lines(answer, workspace.path(""))), names := {"feedbench": feedbench, "np": np})
    return names["loader"]


@pytest.mark.parametrize("as_table", [False, True], ids=["a folder", "a table"])
def test_the_line_for_reading_in_place_leaves_out_the_broken_and_the_filtered(workspace, images, tmp_path, as_table):
    files = sorted(images.glob("*/*"))
    files[1].write_bytes(files[1].read_bytes()[:200])
    table = pd.DataFrame({"path": [str(file.relative_to(images)) for file in files]})
    votes = table.assign(selected=table.index != 13, time_ms=2000, worker_id="a", assignment_id=table.index)
    votes.to_csv(tmp_path / "votes.csv", index=False)
    if as_table:
        table.assign(label=[file.parent.name for file in files]).to_csv(images / "table.csv", index=False)
    workspace.run("in_place", images=images / "table.csv" if as_table else images, annotations=tmp_path / "votes.csv")
    answer = advise(IN_PLACE)
    loader = pasted(workspace, answer | {"folder": None if as_table else str(images), "arguments": {"size": 16}})
    ((pictures, labels),) = loader
    assert (pictures.shape, np.bincount(labels).tolist()) == ((22, 3, 16, 16), [7, 7, 8])


def test_a_folder_whose_labels_lie_in_a_file_is_not_opened_by_its_name(images):
    assert opens_in_place(images, {})
    (images / "metadata.csv").write_text("file_name,label\n")
    assert not opens_in_place(images, {})


def test_the_line_has_the_keys_with_which_the_audit_listed_the_folder(workspace, images):
    source = Source("folder", str(images), 10**8, exclude=["bee/*"], keep=["x"])
    assert listing_keys(source) == {"exclude": ["bee/*"]}
    assert listing_keys(replace(source, labels="labels.csv")) is listing_keys(replace(source, kind="table")) is None
    workspace.path("").mkdir(parents=True)
    np.save(workspace.path("left_out.npy"), np.array([], str))
    answer = advise(IN_PLACE) | {"folder": str(images), "source": listing_keys(source), "arguments": {"size": 16}}
    assert pasted(workspace, answer).classes == ["ant", "cat"]


def test_a_recipe_runs_in_the_baseline_and_in_place_and_the_line_has_it(workspace, images):
    (turned := Image.Exif())[0x0112] = 6
    Image.open(file := min(images.glob("*/*"))).save(file, exif=turned)
    loaders = {key: value for key, value in TINY_LOADERS.items() if key not in ("size", "encodings")}
    loaders |= {"stores": ["in_place"], "recipe": "trivial_augment"}
    tables = [f"results/run/tables/{name}.csv" for name in ("ranking", "loaders", "bottlenecks")]
    workspace.run("results/run/recommendation.json", "in_place", *tables, images=images, loaders=loaders)
    assert set(workspace.table("loaders.csv")[["status", "size"]].itertuples(index=False)) == {("ok", 176)}
    assert (workspace.table("bottlenecks.csv").query("store == 'source'")["augment_s"] > 0).all()
    (row,) = workspace.table("ranking.csv").query("store == 'in_place'").to_dict("records")
    assert 1 < row["whole_bytes"] < row["read_bytes"]

    answer = read_json(workspace.path("recommendation.json"))
    (option,) = (each for each in answer["options"] if each["rung"] == "in_place")
    # Who won depends on the machine.
    loader = pasted(workspace, answer | option | {"decision": "in_place"})
    assert next(iter(loader))[0].shape == (8, 3, 176, 176)


def test_the_transform_of_the_users_loader_is_measured_and_a_doubted_answer_measured_again(
    workspace, images, monkeypatch
):
    monkeypatch.setattr("feedbench.studies.advice.recommendation.doubt_of", lambda *_: "it rained")
    monkeypatch.setattr("feedbench.studies.loaders.results.busy_machine", lambda *_: None)
    (workspace.folder / "mine.py").write_text(MINE.format(images=str(images)))
    loaders = TINY_LOADERS | {"baseline": "mine:dataset", "remeasure": True}
    targets = "results/run/recommendation.json", "results/run/tables/quality_crops.npz"
    assert "Do not rely on this answer, since it rained" in workspace.run(*targets, images=images, loaders=loaders)
    answer = read_json(workspace.path("recommendation.json"))
    assert (answer["size"], answer["recipe"]) == (24, "RandomResizedCrop, ColorJitter, ToTensor, Normalize")
    assert not any(each["bare_samples_per_s"] for each in answer["options"])
    shown = opening(answer | {"decision": "convert"}, workspace.path(""))
    assert (len(shown["augmented"]), "recipe=transform" in shown["code"]) == (10, True)

    assert stages(workspace.redone(*targets, images=images, loaders=loaders | {"remeasure": False})) == {
        "recommend_loader"
    }
    before = workspace.done()
    workspace.run(*targets, "--dry-run", images=images, loaders=loaders)
    assert stages(before.keys() - workspace.done().keys()) >= {"confirm_finalists", "check_forecast"}
