"""Parquet, through Hugging Face's `datasets`, which reads from an Arrow file in its cache and not from the shards."""

from collections.abc import Iterable
from typing import Any

import datasets
import pandas as pd
from PIL import Image

from feedbench.loading.engines.dataloader import MapEngine
from feedbench.loading.engines.protocol import Engine, Settings
from feedbench.preparing.sources.protocol import Source
from feedbench.studies.loaders.baselines.arrow import ArrowBatches


class DatasetsBatches(ArrowBatches):
    _dataset: Any = None

    def load_batch(self, positions: list[int]) -> Iterable[Image.Image]:
        if self._dataset is None:
            self._dataset = datasets.Dataset.from_file(self._files[0]).cast_column("image", datasets.Image())
        return (image.convert("RGB") for image in self._dataset[positions]["image"])

    def close(self) -> None:
        self._dataset = self._table = None


def make(source: Source, rows: pd.DataFrame, settings: Settings) -> Engine:
    return MapEngine(DatasetsBatches(source, rows, settings), len(rows), settings)
