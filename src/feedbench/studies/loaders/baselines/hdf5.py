"""An HDF5 file, through h5py and torchvision's transforms."""

from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from feedbench.loading.engines.dataloader import MapEngine
from feedbench.loading.engines.protocol import Engine, Settings
from feedbench.preparing.sources import hdf5_arrays, hdf5_file
from feedbench.preparing.sources.protocol import Source
from feedbench.studies.loaders.baselines.imagefolder import ContainerBatches


class Hdf5SourceBatches(ContainerBatches):
    _file: Any = None

    def files(self) -> list[Path]:
        return [hdf5_file.file_of(self.source)]

    def read(self, position: int) -> bytes | np.ndarray:
        if self._file is None:
            self._file = hdf5_arrays.open_file(hdf5_file.file_of(self.source))
            self._pictures = hdf5_file.Pictures(self.source, self._file)
        return self._pictures.read(self.entries[position])

    def close(self) -> None:
        if self._file is not None:
            self._file.close()
            self._file = None
            del self._pictures


def make(source: Source, rows: pd.DataFrame, settings: Settings) -> Engine:
    return MapEngine(Hdf5SourceBatches(source, rows, settings), len(rows), settings)
