"""The program that gives LitData's `optimize` the pickled samples on its standard input: FOLDER CHUNK_BYTES."""

import os
import pickle
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any


def _samples(descriptor: int) -> Iterator[dict[str, Any]]:
    with os.fdopen(descriptor, "rb") as pipe:
        while pipe.peek(1):
            yield pickle.load(pipe)


if __name__ == "__main__":
    from litdata import optimize

    # A forked worker gets no standard input, but keeps a copy of it. One worker keeps the order.
    optimize(
        _samples,
        [os.dup(0)],
        Path(sys.argv[1]),  # type: ignore[arg-type]
        chunk_bytes=int(sys.argv[2]),
        num_workers=1,
        start_method="fork",
        keep_data_ordered=True,
        verbose=False,
    )
