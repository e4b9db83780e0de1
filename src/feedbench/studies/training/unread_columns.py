"""Looks among a log's other columns for those that tell series apart, so that these are not pooled as repeats."""

from collections.abc import Collection, Iterator, Sequence

import numpy as np
import pandas as pd
import pyarrow as pa

from feedbench.errors import UserError
from feedbench.tables.user import UserTable
from feedbench.tables.user_columns import plain_name

_MODEL_KEYS = ("model", "modelname", "arch", "architecture")
_MOST_COLUMNS = 20
_LEAST_POINTS = 3
_DIFFER_ABOVE = 1.15


def _text_of(table: UserTable, header: str) -> pd.Series | None:
    """None for a column of lists or of mixed kinds."""
    try:
        text: pd.Series = table.values(header).cast(pa.string()).fill_null("").to_pandas()
    except (UserError, pa.ArrowException):
        return None
    return text


def models_in(table: UserTable, claimed: Collection[str]) -> pd.Series | None:
    """The values of a column such as `model`, if it names several. With only one, the file's name serves as well."""
    for header in table.names:
        wanted = plain_name(header) in _MODEL_KEYS and plain_name(header) not in claimed
        if wanted and (text := _text_of(table, header)) is not None and text[text != ""].nunique() > 1:
            return text
    return None


def hidden_series(
    table: UserTable, known: Collection[str], keys: Sequence[pd.Series], speeds: np.ndarray
) -> Iterator[str]:
    """The columns whose values each recur at several points, at speeds of their own. `keys` make a row's point."""
    points = pd.DataFrame(dict(enumerate(keys))).groupby(list(range(len(keys)))).ngroup()
    timed = pd.Series(speeds)[speeds > 0]
    by_point = timed.groupby(points)
    if not (by_point.max() > _DIFFER_ABOVE * by_point.min()).any():
        return
    for header in [name for name in table.names if name and plain_name(name) not in known][:_MOST_COLUMNS]:
        if (text := _text_of(table, header)) is None:
            continue
        medians = timed.groupby([points, text]).median()
        spread = medians.groupby(level=0).agg(["min", "max", "size"]).query("size > 1")
        recurs = medians.groupby(level=1).size().median() >= _LEAST_POINTS
        # A step's number also recurs, but beside many others.
        if recurs and spread["size"].median() < 10 and (spread["max"] / spread["min"]).median() > _DIFFER_ABOVE:
            yield header
