"""What a recommended loader would take from a GPU machine, which its rate does not show."""

from collections.abc import Iterator, Mapping
from typing import Any

import pandas as pd

from feedbench.studies.loaders.baselines import traits_of
from feedbench.studies.loaders.trial import CANDIDATE
from feedbench.units import format_bytes

_MUCH_PINNED_BYTES = 1e9


def gpu_cautions(choice: Mapping[str, Any], rows: pd.DataFrame) -> Iterator[str]:
    if traits_of(choice["engine"]).on_gpu:
        yield (
            f"The {choice['engine']} engine was timed on an idle GPU, and takes GPU time and memory from training. "
            "tables/forecast_check.csv has it beside real GPU work."
        )
    keys = [*CANDIDATE, "batch_size"]
    own = rows[(rows[keys] == [choice[key] for key in keys]).all(axis=1)]
    if (pinned := own.reindex(columns=["ffcv_pinned_bytes"]).astype(float).max().item()) > _MUCH_PINNED_BYTES:
        yield (
            f"With CUDA, FFCV's own Loader pins at least {format_bytes(pinned)} for each GPU in each epoch, since its "
            "buffers fit the largest picture. That was not timed. Use feedbench.open_loader, which does not pin them, "
            "or an encoding that limits the long side, such as mixed-500-1-90."
        )
