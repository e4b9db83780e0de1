import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from crowd import records_for
from in_process import InProcess
from pictures import picture
from stock_ffcv import text_field, write_annotated_ffcv, write_ffcv

from feedbench.errors import UserError
from feedbench.preparing.annotations.records import Request, read_records
from feedbench.preparing.sources import ffcv_values
from feedbench.preparing.sources.ffcv_file import image_and_label_fields
from feedbench.preparing.sources.ffcv_layout import read_layout
from feedbench.preparing.sources.ffcv_values import read_values
from feedbench.preparing.sources.pictures import map_pictures
from feedbench.preparing.sources.protocol import Source, list_entries

fields = pytest.importorskip("ffcv.fields")
writer = pytest.importorskip("ffcv.writer")
torch = pytest.importorskip("torch")


def random_column(kind, random, count):
    """A field, the values to write, and how we should read them back: as numbers, as text, as pictures or not."""
    numbers = random.integers(-(2**15), 2**15, count).tolist()
    words = ["".join(random.choice(list("0019EAf"), random.integers(1, 12))) for _ in range(count)]
    pictures = [picture(abs(number), *random.integers(16, 40, 2)) for number in numbers]
    element, shape = np.dtype(random.choice(["<i2", "<i8", "<f4", "<f8"])), tuple(random.integers(2, 5, 2))
    return {
        "int": (fields.IntField(), numbers, {"number": numbers}),
        "float": (fields.FloatField(), [n / 7 for n in numbers], {"number": [n / 7 for n in numbers]}),
        "scalar": (fields.NDArrayField(element, (1,)), [np.array([n], element) for n in numbers], {"number": numbers}),
        "tensor": (
            fields.TorchTensorField(torch.int32, (1,)),
            [torch.tensor([number], dtype=torch.int32) for number in numbers],
            {"number": numbers},
        ),
        "matrix": (fields.NDArrayField(element, shape), [np.ones(shape, element)] * count, {}),
        "custom": (text_field(int(random.integers(11, 40))), words, {"text": words}),
        "bytes": (fields.BytesField(), [np.frombuffer(word.encode(), np.uint8) for word in words], {"text": words}),
        "json": (fields.JSONField(), words, {"text": words}),
        "image": (fields.RGBImageField("proportion", jpeg_quality=98), pictures, {"picture": pictures}),
    }[kind]


KINDS = ("int", "float", "scalar", "tensor", "matrix", "custom", "bytes", "json", "image")
# Rows of only packed fields have no padding, and a file of only numbers has no pages.
CHOSEN = [KINDS, ("image", "bytes", "json"), ("image", "image", "int"), ("float", "int")]


def assert_reads_back(path, expected):
    layout = read_layout(path)
    numbers, texts, pictures = (
        [name for name in expected if how in expected[name]] for how in ("number", "text", "picture")
    )
    columns = read_values(layout, [layout.find(name) for name in numbers], [layout.find(name) for name in texts])
    assert [column.tolist() for column in columns[0]] == [expected[name]["number"] for name in numbers]
    assert [column.tolist() for column in columns[1]] == [expected[name]["text"] for name in texts]
    for name in pictures:
        source = Source("ffcv", str(path), 10**6, columns={"image": name})
        read = map_pictures(source, list_entries(source).entries, lambda _, each: each)
        for ours, written in zip(read, expected[name]["picture"], strict=True):
            assert np.abs(ours.pixels.astype(int) - written).mean() <= (0 if ours.format == "raw" else 10)


@pytest.mark.parametrize("seed", range(12))
def test_random_fields_read_back_and_no_cut_gives_wrong_values(tmp_path, monkeypatch, seed):
    monkeypatch.setattr(ffcv_values, "_WINDOW_BYTES", 2**14)
    monkeypatch.setattr(ffcv_values, "_ROWS_AT_ONCE", 5)
    random = np.random.default_rng(seed)
    kinds = CHOSEN[seed] if seed < len(CHOSEN) else random.choice(KINDS, random.integers(1, 9))
    count = int(random.integers(1, 20))
    columns = {f"f{n}_{kind}{'_long' * (n % 4)}": random_column(kind, random, count) for n, kind in enumerate(kinds)}
    if seed % 2:
        # Several writers leave the samples' pages in any order. This is one such order, and always the same.
        chunks = writer.chunks
        monkeypatch.setattr(writer, "chunks", lambda *arguments: reversed(list(chunks(*arguments))))
    path = write_ffcv(tmp_path / "a.beton", {name: column[:2] for name, column in columns.items()})
    assert_reads_back(path, {name: column[2] for name, column in columns.items()})

    layout, size = read_layout(path), path.stat().st_size
    edges = [0, 24, layout.rows_at, layout.rows_end, layout.table_at, size - 24, size]
    cuts = {edge + step for edge in edges for step in range(-25, 26)} | set(random.integers(size, size=50).tolist())
    for cut in sorted((cut for cut in cuts if 0 <= cut < size), reverse=True):
        os.truncate(path, cut)
        with pytest.raises(UserError, match=f"a.beton, byte {cut:,}: the FFCV file is cut short"):
            read_layout(path)


@pytest.fixture(scope="module")
def annotated(tmp_path_factory):
    records = records_for(range(6)).assign(label=[2, 2, 0, 0, 5, 5])
    return write_annotated_ffcv(tmp_path_factory.mktemp("ffcv") / "ab.ffcv", records)


def damaged(file, folder, offset, content):
    copy = shutil.copy(file, folder / "damaged.ffcv")
    with copy.open("r+b") as opened:
        opened.seek(offset)
        opened.write(content)
    return copy


def test_an_ffcv_source_keeps_its_order_and_its_labels(tmp_path, annotated):
    run = InProcess(tmp_path, images=annotated)
    manifest = run.table("manifest.parquet")
    assert manifest[["class_id", "width", "height"]].values.tolist() == [[n, 24, 16] for n in (2, 2, 0, 0, 5, 5)]
    assert "selected.txt" not in run.plan.published
    image, label, names, custom = image_and_label_fields(run.dataset.source)
    assert (image, label, len(names), custom) == ("image", "label", 7, ["worker_id", "assignment_id"])


@pytest.mark.parametrize(
    ("offset", "content", "message"),
    [
        (0, b"<html>Not found</html>", "byte 0: this is not the header of an FFCV file"),
        (0, b"\1", "format version 1"),
        (8, b"\xff" * 7, "samples do not fit"),
        (16, bytes(8), "never finished"),
        (24, b"\x09", r'field 0 \("image"\): FFCV has no type 9'),
        (24, b"\xff", "custom field is not an array"),
        (25 + 4 * 1041, b"x", 'no field is named "estimateTime" among "image", "label"'),
        (24 + 7 * 1041 + 2 * 64 + 48, b"\xff" * 4, 'sample 2: the field "worker_id" points outside'),
        (2**21 + 24 * 16 * 3, b"\xff\xfe", 'sample 0: the field "worker_id" holds .* not text'),
    ],
)
def test_damage_is_named_with_its_place(tmp_path, annotated, offset, content, message):
    with pytest.raises(UserError, match=f"damaged.ffcv.*{message}"):
        read_records(Request(damaged(annotated, tmp_path, offset, content), "ffcv"))


def test_a_picture_with_a_damaged_row_is_quarantined(tmp_path, annotated):
    run = InProcess(tmp_path, images=damaged(annotated, tmp_path, 24 + 7 * 1041 + 3 * 64 + 1, b"\x63"))
    assert run.table("quarantine.csv")["index"].tolist() == [3]


def test_annotations_are_read_without_importing_ffcv(annotated):
    code = (
        "import sys, pathlib; from feedbench.preparing.annotations.records import Request, read_records;"
        "rows = read_records(Request(pathlib.Path(sys.argv[1]), 'ffcv')).rows;"
        "print(len(rows), {'ffcv', 'torch'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", code, annotated], text=True) == "6 set()\n"


def bytes_read():
    """What this process has asked for, whatever the kernel reads ahead. Mapped memory is not counted."""
    return int(Path("/proc/self/io").read_text().split()[1])


@pytest.mark.skipif(not Path("/proc/self/io").exists(), reason="this system does not count a process's reads")
def test_the_pictures_are_not_read_for_the_filter_and_the_workers(tmp_path, monkeypatch, annotated):
    pictures = [np.zeros((500, 500, 3), np.uint8)] * 40
    file = write_annotated_ffcv(tmp_path / "large.ffcv", records_for(range(40)).assign(label=0), pictures)
    for name in ("not_selected.npy", "tables/workers.csv"):
        InProcess(tmp_path / "first", images=annotated).path(name)  # Imports are reads too.
    mapped, gather, before = [], ffcv_values._gather, bytes_read()

    def counted_gather(layout, requests):
        mapped.extend(len(offsets) * width for offsets, width in requests)
        return gather(layout, requests)

    monkeypatch.setattr(ffcv_values, "_gather", counted_gather)
    run = InProcess(tmp_path, images=file)
    assert run.indices("not_selected.npy")
    assert len(run.table("workers.csv")) == 4
    assert bytes_read() - before < 0.1 * file.stat().st_size
    assert sum(mapped) == 40 * (15 + 35)
