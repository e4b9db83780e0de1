"""The settings of the stages that make an export, and the choices from which its shards are planned."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from feedbench.preparing.encoding.settings import WriteOptions
from feedbench.preparing.sources.protocol import Source
from feedbench.settings import Unkeyed


@dataclass(frozen=True)
class FormLimits:
    """What a measured form must keep to. The keys under `advice` explain both."""

    disk_budget: int | None
    min_psnr: float | None


@dataclass(frozen=True)
class Hdf5Defaults:
    compression: str
    chunk_cache: int | None
    swmr: bool


@dataclass(frozen=True)
class FfcvDefaults:
    order: str
    os_cache: bool


@dataclass(frozen=True)
class LoaderDefaults:
    """The keys under `loaders` from which `open_loader` starts."""

    recipe_options: dict[str, Any]
    """Those that describe the pictures. An export names no code to run, so what does is only printed."""
    start_method: str | None
    hdf5: Hdf5Defaults
    ffcv: FfcvDefaults


@dataclass(frozen=True)
class ExportSettings:
    store: str | None
    encoding: str | None
    """Whichever of this and `store` is None follows from the measurements."""
    shard_samples: int
    parent: Path
    """The folder in which the export gets one of its own, whose name starts with `name`."""
    name: str
    seed: int
    source: Source
    options: dict[str, WriteOptions]
    """For every store, since the export's is not always known when it is planned."""
    limits: FormLimits
    loader: LoaderDefaults
    url: str | None = None
    """With this, the export's own folder lies there, and one in `parent` holds the shards that are in progress."""
    storage_options: dict[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class Tuning:
    """The settings at which a form was measured."""

    engine: str
    workers: int
    batch_size: int


@dataclass(frozen=True)
class ExportForm:
    store: str
    encoding: str
    whole_bytes: float | None = None
    """This and `tuning` are known only for a form that was measured."""
    tuning: Tuning | None = None


@dataclass(frozen=True)
class ChosenShard:
    split: str
    name: str
    count: int
    source_bytes: int


@dataclass(frozen=True)
class Choice:
    folder: Path
    shards: list[ChosenShard]
    expected_bytes: float
    finished: bool
    """An earlier run has already written this export."""
    requests: int
    """The least that it takes to upload it. A large object is sent in several."""


@dataclass(frozen=True)
class ShardSettings:
    folder: Path
    """Its name holds a digest of the shards' contents."""
    split: str
    name: str
    choice: Unkeyed[Path]
    """The output of `choose_export`. Another choice of the same folder reuses the shard."""
