"""Where time is split, the CPU clock is simulated: each library call and each augmentation adds a known amount."""

import io
import math
import sys
from collections import Counter
from itertools import islice
from types import SimpleNamespace

import cv2
import h5py
import numpy as np
import pytest
import torch
from PIL import Image
from torch.utils.data import DataLoader, IterableDataset, Subset, get_worker_info

from feedbench.errors import UserError
from feedbench.loading.engines.protocol import Settings
from feedbench.measuring.processes import ForkedProcess
from feedbench.studies.loaders.baselines import user
from feedbench.studies.loaders.baselines.user_probes import whole_transform
from feedbench.studies.loaders.timing import endless

CLOCK = [0.0]


class Samples:
    def __init__(self, load, items):
        self.load, self.items = load, items

    def __len__(self):
        return len(self.items)

    def __getitem__(self, index):
        return self.load(self.items[index]), index


@pytest.fixture
def engine_of(monkeypatch):
    def engine_of(made, workers=1, samples=100):
        monkeypatch.setitem(sys.modules, "mine", SimpleNamespace(make=lambda: made))
        return user.maker("mine:make", samples)(Settings(4, workers))

    return engine_of


@pytest.fixture
def files(tmp_path):
    paths = [tmp_path / f"{number}.png" for number in range(6)]
    for number, path in enumerate(paths):
        Image.new("RGB", (40, 30), (number, 0, 0)).save(path)
    return paths


def test_their_collate_and_worker_init_run_and_each_sample_comes_once(engine_of):
    def set_up(_):
        get_worker_info().dataset.load = lambda number: number + 100

    def collate(samples):
        return {"pixels": torch.tensor([value for value, _ in samples])}

    theirs = DataLoader(Samples(int, range(10)), batch_size=3, collate_fn=collate, worker_init_fn=set_up)
    engine = engine_of(theirs, workers=2)
    engine.start()
    batches = list(engine.epoch(0, cycles=2))
    engine.stop()
    assert [len(batch.labels) for batch in batches] == [4] * 5
    assert Counter(torch.cat([batch.images for batch in batches]).tolist()) == dict.fromkeys(range(100, 110), 2)


def test_a_large_dataset_is_timed_on_as_many_samples_as_its_rivals(engine_of):
    batches = islice(endless(engine_of(Samples(int, range(10**6)), workers=0, samples=8)), 10)
    assert len({number for batch in batches for number in batch.images.tolist()}) == 8


class Stream(IterableDataset):
    def __iter__(self):
        return iter(torch.zeros(6, 3, 2, 2))


@pytest.mark.parametrize(
    ("made", "sizes"),
    [
        (Stream(), [4, 2, 4]),
        (DataLoader(torch.zeros(6, 3, 2, 2), batch_size=None, sampler=[[0, 1, 2], [3, 4, 5]]), [3, 3, 3, 3]),
    ],
    ids=["an iterable dataset", "a dataset that makes the batches"],
)
def test_loaders_that_choose_their_own_samples_are_restarted_and_counted(engine_of, made, sizes):
    engine = engine_of(made, samples=10)
    assert [len(batch.labels) for batch in engine.epoch(0)] == sizes
    assert engine.files() == []
    engine.stop()


@pytest.mark.parametrize(
    "load",
    [
        lambda path: np.array(Image.open(path)),
        lambda path: cv2.imread(str(path)),
        lambda path: cv2.imdecode(np.fromfile(path, np.uint8), 1),
        lambda path: np.array(Image.open(io.BytesIO(path.read_bytes()))),
    ],
    ids=["Pillow", "OpenCV", "OpenCV from bytes", "Pillow from bytes"],
)
def test_the_files_that_their_dataset_reads_are_found(engine_of, files, load):
    assert sorted(engine_of(Samples(load, files)).files()) == files


def test_an_hdf5_file_is_found_and_the_labels_file_is_not(engine_of, tmp_path):
    for name, shape in (("images", (5, 32, 32, 3)), ("boxes", (5, 2, 4))):
        with h5py.File(tmp_path / name, "w") as file:
            file["x"] = np.zeros(shape, np.uint8)

    def load(number):
        return [h5py.File(tmp_path / name)["x"][number] for name in ("boxes", "images")]

    assert engine_of(Samples(load, range(5))).files() == [tmp_path / "images"]


def costing(seconds, function):
    def call(*args, **kwargs):
        CLOCK[0] += seconds
        return function(*args, **kwargs)

    return call


@pytest.fixture
def costs(monkeypatch):
    clock = SimpleNamespace(process_time=lambda: CLOCK[0], perf_counter=lambda: 0)
    for module in ("user_calls", "user_probes"):
        monkeypatch.setattr(f"feedbench.studies.loaders.baselines.{module}.time", clock)
    for name, seconds in {"imread": 40, "imdecode": 7, "cvtColor": 2, "resize": 8}.items():
        monkeypatch.setattr(cv2, name, costing(seconds, getattr(cv2, name)))
    monkeypatch.setattr(Image, "open", costing(30, Image.open))
    monkeypatch.setattr(Image.Image, "resize", costing(20, Image.Image.resize))


def cropped(path):
    return cv2.resize(cv2.cvtColor(cv2.imread(str(path)), cv2.COLOR_BGR2RGB), (8, 8))


def jittered(path):
    return cv2.resize(cv2.cvtColor(costing(15, np.copy)(cropped(path)), cv2.COLOR_RGB2HSV), (8, 8))


def recompressed(path):
    return cv2.imdecode(cv2.imencode(".jpg", cropped(path))[1], 1)


def with_pillow(path):
    return costing(150, np.array)(Image.open(path).convert("RGB").resize((8, 8)))


@pytest.mark.usefixtures("costs")
@pytest.mark.parametrize(
    ("load", "augment_s", "all_s"),
    [
        (cropped, 0, 50),
        (jittered, 25, 75),
        (recompressed, 7, 57),
        (lambda path: cropped(path) + cropped(path), 50, 100),
        (with_pillow, 150, 200),
    ],
    ids=["only a crop", "the same calls as augmentation", "JPEG artefacts", "two pictures mixed", "Pillow"],
)
def test_what_an_export_cannot_take_over_counts_as_augmentation(engine_of, files, load, augment_s, all_s):
    theirs = DataLoader(Samples(load, files), batch_size=32, num_workers=1)
    row = engine_of(theirs).profile(0)
    assert (row["augment_s"], row["augment_share"]) == pytest.approx((augment_s, augment_s / all_s))
    assert (row["own_workers"], row["own_batch_size"]) == (1, 32)


@pytest.mark.usefixtures("costs")
def test_a_decoder_held_under_another_name_is_seen(engine_of, files):
    assert engine_of(Samples(cv2.imread, list(map(str, files)))).profile(0)["decode_s"] == 40


def test_nothing_is_claimed_of_an_unknown_decoder(engine_of):
    row = engine_of(Samples(np.zeros, [3] * 8), workers=0).profile(0)
    assert math.isnan(row["augment_share"])
    assert "own_workers" not in row


@pytest.mark.parametrize(
    ("made", "message"),
    [
        ((Stream(), Stream()), "returned tuple; it must return one Dataset"),
        (None, "returned NoneType"),
        ([], "returned no samples"),
        (Samples(lambda _: 1 / 0, [0]), '"mine:make" failed: ZeroDivisionError: division by zero'),
        (Samples(__import__, ["albumen"]), "imports albumen, which is not installed"),
    ],
)
def test_what_cannot_be_timed_says_why(engine_of, made, message):
    with pytest.raises(UserError, match=message):
        next(engine_of(made, workers=0).epoch(0))


class Wrapped:
    def __init__(self, files, before=lambda picture: picture, after=lambda tensor: tensor):
        self.files, self.before, self.after, self.transform = files, before, after, np.array

    def __getitem__(self, index):
        return {"image": self.after(self.transform(self.before(Image.open(self.files[index]).convert("RGB"))))}

    def __len__(self):
        return len(self.files)


@pytest.mark.parametrize(
    ("make", "whole"),
    [
        (Wrapped, True),
        (lambda files: DataLoader(Subset(Wrapped(files), [1])), True),
        (lambda files: DataLoader(Wrapped(files), collate_fn=list), False),
        (lambda files: Wrapped(files, before=lambda picture: picture.resize((8, 8))), False),
        (lambda files: Wrapped(files, before=lambda picture: Image.blend(picture, Image.open(files[1]), 0.5)), False),
        (lambda files: Wrapped(files, after=np.flipud), False),
        (lambda files: Samples(Image.open, files), False),
    ],
    ids=["a Dataset", "a part of one", "its own collate", "a resize before", "two pictures", "a step after", "none"],
)
@pytest.mark.filterwarnings("ignore:This process .* is multi-threaded:DeprecationWarning")
def test_a_transform_is_read_only_if_it_is_all_that_happens_to_a_picture(files, make, whole):
    with ForkedProcess(lambda: [whole_transform(make(files)) is np.array], timeout_s=60) as process:
        assert list(process) == [whole]
