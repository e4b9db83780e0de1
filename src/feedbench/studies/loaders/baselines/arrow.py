"""Parquet, through pyarrow and Pillow, from the mapped Arrow file that `datasets` would make of it."""

from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow as pa

from feedbench.loading.engines.dataloader import MapEngine
from feedbench.loading.engines.protocol import Engine, Settings
from feedbench.preparing.sample import ARROW_FILE
from feedbench.preparing.sources.protocol import Source
from feedbench.studies.loaders.baselines.imagefolder import ContainerBatches


class ArrowBatches(ContainerBatches):
    _table: Any = None

    def files(self) -> list[Path]:
        return [Path(self.source.copy, ARROW_FILE)]

    def read(self, position: int) -> bytes:
        if self._table is None:
            self._table = pa.ipc.open_stream(pa.memory_map(self._files[0])).read_all()
        content: bytes = self._table["image"][position]["bytes"].as_py()
        return content

    def close(self) -> None:
        self._table = None


def make(source: Source, rows: pd.DataFrame, settings: Settings) -> Engine:
    return MapEngine(ArrowBatches(source, rows, settings), len(rows), settings)
