"""Needs timm, and downloads its ResNet-18."""

import numpy as np
import pytest
from qualities import compared

from feedbench.errors import UserError
from feedbench.studies.advice.probe import Probe

pytest.importorskip("timm")


def test_a_pretrained_resnet_orders_the_encodings(real_data, tmp_path):
    names = ["original", "jpeg-256-90", "jpeg-128-50"]
    table, _ = compared(real_data / "imagenet-sample", tmp_path, names, probe_model="resnet18.a1_in1k")
    for pipeline in ("train", "eval"):
        rows = table[table["pipeline"] == pipeline].set_index("encoding").loc[names]
        for measure in ("psnr", "detail_kept", "agreement", "feature_similarity"):
            # Each interval lies wholly above the next.
            assert (rows[f"{measure}_low"].to_numpy()[:-1] > rows[f"{measure}_high"].to_numpy()[1:]).all(), measure
    assert np.all(table["crops"] == 250)


def test_a_name_that_timm_does_not_know_is_refused():
    with pytest.raises(UserError, match=r'advice\.probe_model: timm could not load "resnet19"'):
        Probe("resnet19")
