"""Writes files with FFCV's own writer. The tests that ask for one are skipped where FFCV is not installed."""

import warnings

import numpy as np
import pytest
from pictures import picture


def text_field(width):
    """Like ImageNet-AB's identifiers: a subclass of the array field, which FFCV writes as type 255."""
    fields = pytest.importorskip("ffcv.fields")

    class TextField(fields.NDArrayField):
        def encode(self, destination, text, malloc):
            super().encode(destination, np.frombuffer(text.encode().ljust(width, b"\0"), np.uint8), malloc)

    return TextField(np.dtype("u1"), (width,))


def write_ffcv(path, columns):
    """`columns` gives each name its field and its values."""
    writer = pytest.importorskip("ffcv.writer")
    fields = {name: field for name, (field, _) in columns.items()}
    samples = list(zip(*(values for _, values in columns.values()), strict=True))
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "This process .* is multi-threaded")
        writer.DatasetWriter(str(path), fields, 2**21, 1).from_indexed_dataset(samples, chunksize=3)
    return path


def write_annotated_ffcv(path, records, pictures=None):
    """From a table with the four fields and `label`. The field `row` holds each sample's own position."""
    fields = pytest.importorskip("ffcv.fields")
    pictures = pictures or [picture(row, 24, 16) for row in range(len(records))]
    columns = {
        "image": (fields.RGBImageField("raw"), pictures),
        "label": (fields.IntField(), records["label"]),
        "row": (fields.IntField(), range(len(records))),
        "selected": (fields.IntField(), records["selected"].astype(int)),
        "estimateTime": (fields.IntField(), records["estimateTime"]),
        "worker_id": (text_field(15), records["worker_id"]),
        "assignment_id": (text_field(35), records["assignment_id"]),
    }
    return write_ffcv(path, columns)
