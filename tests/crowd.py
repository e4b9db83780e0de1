"""Synthetic annotations, and the ways in which people save them."""

from itertools import groupby
from pathlib import Path

import numpy as np
import pandas as pd

FIELDS = ["selected", "estimateTime", "worker_id", "assignment_id"]


def records_for(paths, seed=0):
    random, count = np.random.default_rng(seed), len(paths)
    workers = random.choice(["0012345678", "1234E56789", "NA", "A5A910A695"], count)
    return pd.DataFrame(
        {
            "path": paths,
            "selected": random.random(count) < 0.7,
            "estimateTime": random.choice([-1, 0, 80, 333, 1250, 18_675_205], count),
            "worker_id": workers,
            "assignment_id": [f"{worker}-{random.integers(3)}" for worker in workers],
        }
    )


def save_records(path, *rows, key="path"):
    """Rows of an image, `selected`, and optionally a time and a worker."""
    full = [(*row, *(500, "w", "a")[len(row) - 2 :]) for row in rows]
    pd.DataFrame(full, columns=[key, *FIELDS]).to_csv(path, index=False)
    return path


def xml_of(*records):
    elements = [
        "<metadata>"
        + "".join(f"<{name}>{'' if record[name] == -1 else record[name]}</{name}>" for name in FIELDS)
        + "<selectedRecord><x>0.4</x><y>0.6</y><time>1640000000000</time></selectedRecord><hoveredRecord/></metadata>"
        for record in records
    ]
    return f'<?xml version="1.0"?>\n<annotation>{"".join(elements)}</annotation>'


def save_xml(folder, records):
    for path, own in groupby(records.to_dict("records"), lambda record: record["path"]):
        file = folder / Path(path).with_suffix(".xml")
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(xml_of(*own))
    return folder


def touch_images(root, paths):
    """Empty files will do wherever nothing is decoded."""
    for path in paths:
        (root / path).parent.mkdir(parents=True, exist_ok=True)
        (root / path).touch()
    return root
