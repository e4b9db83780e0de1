"""`speed_up` on the loaders that timm's train.py makes."""

import numpy as np
import pytest
import torch
from marked_folders import make_marked_folder
from timm.data import FastCollateMixup, create_dataset, create_loader

import feedbench


@pytest.fixture(scope="module")
def made(tmp_path_factory):
    folder = str(make_marked_folder(tmp_path_factory.mktemp("folder")))
    usual = {"input_size": (3, 16, 16), "batch_size": 4, "num_workers": 0, "device": torch.device("cpu")}
    return lambda **options: create_loader(create_dataset("", folder), **usual, **options)


@pytest.mark.parametrize("prefetcher", [True, False])
def test_validation_is_the_stock_loaders(made, prefetcher):
    stock = made(use_prefetcher=prefetcher)
    fast = feedbench.speed_up(stock)
    torch.testing.assert_close(list(fast), list(stock), atol=0.02, rtol=0)
    assert "Python" not in fast.explain()


def test_the_prefetchers_mixup_is_kept_and_can_be_turned_off(made):
    options = {"is_training": True, "use_prefetcher": True, "auto_augment": "rand-m9-mstd0.5-inc1"}
    fast = feedbench.speed_up(made(**options, collate_fn=FastCollateMixup(label_smoothing=0, num_classes=3)))
    np.random.seed(0)  # noqa: NPY002
    assert torch.cat([labels for _, labels in fast]).amax(1).min() < 1
    fast.mixup_enabled = False
    assert torch.cat([labels for _, labels in fast]).amax(1).tolist() == [1] * 28
    assert "Python:" not in fast.explain()


def test_values_are_not_normalised_before_the_prefetcher_does_it(made):
    with pytest.raises(ValueError, match="prefetcher normalises bytes"):
        feedbench.speed_up(made(use_prefetcher=True), mean=0.5)
