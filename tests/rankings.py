"""Synthetic measurements for the tests of ranking and advice."""

import math

import pandas as pd

from feedbench.studies.loaders.ranking import rank

BASELINE = ("source", "original", "imagefolder")
SIZES = {"original": (100e9, math.inf, 1.0), "jpeg-256-90": (25e9, 33.0, 0.4), "raw-256": (240e9, math.inf, 0.4)}
SIZES |= {"jpeg-384-90": (50e9, 34.0, 0.8), "jpeg-512-90": (70e9, 35.0, 0.9), "raw-384": (500e9, math.inf, 0.8)}


def repeats(candidate, rates, stage="confirm", page_cache="warm", workers=2, **more):
    names = dict(zip(("store", "encoding", "engine"), candidate, strict=True))
    shared = {"stage": stage, "workers": workers, "batch_size": 64, "page_cache": page_cache, "status": "ok"}
    shared |= {"machine": "test", "cpu": "test", "cores": 2, "first_batch_s": 0.1, "peak_memory_bytes": 1e9}
    shared |= {"shuffle_quality": 1.0, "memory_kind": "pss", "samples": 4096, "file_system": "ext4", "mount": "/"}
    shared |= {"free_cores": 2.0, "gil_share": 0.0, "index_share": 0.03} | more
    return [
        (names | shared | {"repeat": n, "seconds": shared["samples"] / rate})
        | {"samples_per_s": rate, "batches_per_s": rate / 64, "cpu_s_per_sample": 2 / rate}
        for n, rate in enumerate(rates)
    ]


def ranked(*groups, memory_bytes=1e12):
    """The ranking and the rows."""
    rows = pd.DataFrame([row for group in groups for row in group])
    stores = rows.loc[rows["store"] != "source", ["store", "encoding"]].drop_duplicates()
    stores[["whole_bytes", "psnr_min", "pixel_share"]] = [SIZES[name] for name in stores["encoding"]]
    return rank(rows, stores.assign(whole_convert_s=3600.0), 100e9, memory_bytes), rows
