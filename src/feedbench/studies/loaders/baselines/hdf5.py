"""An HDF5 file, through h5py and torchvision's transforms."""

from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from PIL import Image

from feedbench.loading.engines.dataloader import MapEngine
from feedbench.loading.engines.protocol import Engine, Settings
from feedbench.preparing.sources import hdf5_arrays, hdf5_file
from feedbench.preparing.sources.protocol import Source
from feedbench.studies.loaders.baselines.imagefolder import SourceBatches


class Hdf5SourceBatches(SourceBatches):
    _file: Any = None

    def files(self) -> list[Path]:
        return [Path(self.source.path)]

    def read(self, position: int) -> bytes | np.ndarray:
        entry = self.entries[position]
        if self._file is None:
            self._file = hdf5_file.open_file(self.source)
            if entry.locator:
                self._array = self._file[hdf5_arrays.image_arrays(self.source, self._file)[entry.split].images]
        return hdf5_file.as_picture(self._array[int(entry.locator)] if entry.locator else self._file[entry.path][()])

    def load(self, position: int) -> Image.Image:
        return self.decode(self.read(position))

    def close(self) -> None:
        if self._file is not None:
            self._file.close()
        self._file = self._array = None


def make(source: Source, rows: pd.DataFrame, settings: Settings) -> Engine:
    return MapEngine(Hdf5SourceBatches(source, rows, settings), len(rows), settings)
