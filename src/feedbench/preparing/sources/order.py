"""Random orders of a source's rows that it can be read in at little cost."""

import numpy as np
import pandas as pd

from feedbench.preparing.sources import SOURCES
from feedbench.preparing.sources.protocol import Source

# More pieces mix the classes of a sorted source better, and each is one more reading of it.
_PIECES_PER_GROUP = 4


def mixed_order(source: Source, rows: pd.DataFrame, seed: int, parts: int) -> np.ndarray:
    """A permutation of the rows, which will be cut into `parts` of equal length that are read apart.

    Where a picture comes only with its row group, the rows of a group go to a few of the parts and not to all.
    """
    random, count = np.random.default_rng(seed), len(rows)
    order = random.permutation(count)
    if not SOURCES[source.kind].row_groups or parts <= _PIECES_PER_GROUP:
        return order
    groups = pd.factorize(rows["locator"].str.replace(r" \d+ ", " ", n=1, regex=True))[0]
    pieces = _PIECES_PER_GROUP * groups + random.integers(_PIECES_PER_GROUP, size=count)
    order = order[np.argsort(random.permutation(pieces.max() + 1)[pieces[order]], kind="stable")]
    edges = [part * count // parts for part in range(1, parts)]
    return np.concatenate([random.permutation(part) for part in np.split(order, edges)])
