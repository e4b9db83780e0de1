import math

import pandas as pd
import pytest

from feedbench.studies.loaders.own_augmentation import with_augmentation
from feedbench.studies.loaders.ranking import COLUMNS


def ranking(cores, **rates):
    """Every core is busy, and the baseline spends 4 ms of one on a sample."""
    baseline = cores / 0.004
    rows = [
        {"store": "source" if engine == "imagefolder" else "lmdb", "engine": engine, "stage": "confirm"}
        | {"gil_share": 0.0}
        | {"workers": cores, "cores": cores, "samples_per_s": rate, "cpu_s_per_sample": cores / rate}
        | {"speedup": rate / baseline, "speedup_low": rate / baseline / 2}
        for engine, rate in (rates | {"imagefolder": baseline}).items()
    ]
    return pd.DataFrame(rows, columns=COLUMNS)


def test_the_augmentation_eats_its_part_of_the_gain():
    # 0.2 ms for the loader and 1.8 ms of augmentation, against 4 ms.
    best, baseline = with_augmentation(ranking(2, torch=10_000), 0.45).to_dict("records")
    assert (best["bare_samples_per_s"], baseline["samples_per_s"]) == (10_000, 500)
    names = ("samples_per_s", "speedup", "speedup_low", "cpu_s_per_sample")
    assert [best[name] for name in names] == pytest.approx([1000, 2, 4 / 2.2, 0.002])
    assert math.isnan(best["speedup_high"])


@pytest.mark.parametrize(
    ("engines", "share", "expected"),
    [
        ({"ffcv": 300_000, "threads": 200_000, "torch": 160_000}, 0.45, {"torch": 16_000}),
        ({"threads": 200_000}, 0.45, {"threads": 1 / 0.0018}),
        ({"threads": 200_000, "torch": 160_000}, 0.01, {"threads": 25_000, "torch": 32 / 0.00024}),
    ],
    ids=["processes can run it", "only threads were measured", "there is hardly any"],
)
def test_only_processes_run_an_augmentation_on_many_cores(engines, share, expected):
    ranked = with_augmentation(ranking(32, **engines), share).set_index("engine")["samples_per_s"]
    assert ranked.to_dict() == pytest.approx(expected | {"imagefolder": 8_000})
    assert ranked.is_monotonic_decreasing
