"""Makes an engine by name. Each is imported only when it is chosen."""

from collections.abc import Callable
from importlib import import_module

from feedbench.loading.engines import engine_kind
from feedbench.loading.engines.protocol import Engine, Settings, UnsupportedError
from feedbench.loading.stores.dataset import StoredSplit

Maker = Callable[[StoredSplit, Settings], Engine]


def load_engine(name: str) -> Maker:
    make: Maker = import_module(f"feedbench.loading.engines.{engine_kind(name).module}").make
    return make


def make_engine(name: str, split: StoredSplit, settings: Settings) -> Engine:
    if name not in split.kind.engines:
        known = " or ".join(split.kind.engines)
        raise UnsupportedError(f"the {split.description.store} store is read by {known}, not by {name}.")
    return load_engine(name)(split, settings)
