"""An FFCV file, through FFCV."""

from pathlib import Path

import numpy as np
import pandas as pd

from feedbench.loading.engines.ffcv import FfcvEngine, FfcvSamples
from feedbench.loading.engines.protocol import Engine, Settings
from feedbench.preparing.sources.ffcv_file import image_and_label_fields
from feedbench.preparing.sources.protocol import Source


def make(source: Source, rows: pd.DataFrame, settings: Settings) -> Engine:
    # The manifest may number the classes differently from the file, so its labels are delivered.
    image, _, fields, custom = image_and_label_fields(source)
    places, indices, labels = (rows[name].to_numpy().astype(np.int64) for name in ("locator", "index", "class_id"))
    return FfcvEngine(FfcvSamples(Path(source.path), places, indices, labels, image, None, fields, custom), settings)
