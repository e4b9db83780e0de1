"""The settings of the bucket study, and what the forecast takes from it."""

from dataclasses import dataclass
from typing import Any

from feedbench.preparing.encoding.settings import WriteOptions
from feedbench.preparing.sources.protocol import Source
from feedbench.settings import Unkeyed

LINK_FILE = "link.json"


@dataclass(frozen=True)
class BucketSettings:
    source: Source
    scratch: str | None
    """`export.dir`, if that is a URL. Nothing is written anywhere else."""
    storage_options: dict[str, Any]
    options: WriteOptions
    size: int
    rounds: int
    seed: int
    machine: str
    timeout_s: Unkeyed[float]


@dataclass(frozen=True)
class Link:
    """What a node fetched with no decoding. None stands for data that is not in a bucket, or was not measured."""

    source_samples_per_s: float | None = None
    export_bytes_per_s: float | None = None
