"""The baseline: the source read in place, as users read it today.

A new reader is one module with a `make(source, rows, settings)`, and one entry here.
"""

from collections.abc import Callable
from dataclasses import dataclass
from importlib import import_module
from typing import TYPE_CHECKING

from feedbench.digests import library_version
from feedbench.loading.engines import ENGINES, EngineKind, engine_kind

if TYPE_CHECKING:
    import pandas as pd

    from feedbench.loading.engines.protocol import Engine, Settings
    from feedbench.preparing.sources.protocol import Source

    Maker = Callable[[Source, pd.DataFrame, Settings], Engine]


@dataclass(frozen=True)
class BaselineKind:
    sources: tuple[str, ...]
    """The kinds of source that it reads."""
    traits: EngineKind
    own_files: bool = False
    """Each sample has a file of its own. A container holds far more than the sample, so it shows no disk limit."""


_TORCHVISION = ("torch", "torchvision", "pillow")


def _forking(module: str, sources: tuple[str, ...], *libraries: str, requires: tuple[str, ...] = ()) -> BaselineKind:
    traits = EngineKind(module, (*_TORCHVISION, *libraries), options=("start_method",), requires=requires)
    return BaselineKind(sources, traits)


# Of those that read a kind of source, the first that is installed is its baseline.
BASELINES = {
    "imagefolder": BaselineKind(
        ("folder", "table", "coco"),
        EngineKind("imagefolder", _TORCHVISION, options=("start_method",)),
        own_files=True,
    ),
    "h5py": BaselineKind(("hdf5", "arrays"), EngineKind("hdf5", (*_TORCHVISION, "h5py"), options=("start_method",))),
    "ffcv": BaselineKind(("ffcv",), ENGINES["ffcv"]),
    "datasets": _forking("hf_datasets", ("parquet",), "pyarrow", "datasets", requires=("datasets",)),
    "pyarrow": _forking("arrow", ("parquet",), "pyarrow"),
    "webdataset": _forking("tar_stream", ("webdataset",), "webdataset"),
    "archive": _forking("archive", ("archive",)),
    "user": BaselineKind((), EngineKind("user", ("torch",), options=("start_method",))),
}


def baseline_for(source_kind: str) -> str:
    names = [name for name, kind in BASELINES.items() if source_kind in kind.sources]
    return next((name for name in names if all(map(library_version, BASELINES[name].traits.requires))), names[-1])


def traits_of(engine: str) -> EngineKind:
    """For any name in the `engine` column of a table."""
    return BASELINES[engine].traits if engine in BASELINES else engine_kind(engine)


def load_baseline(name: str) -> "Maker":
    make: Maker = import_module(f"{__name__}.{BASELINES[name].traits.module}").make
    return make
