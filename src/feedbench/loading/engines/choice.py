"""Makes an engine by name, or says what it cannot do. Each is imported only when it is chosen."""

from collections.abc import Callable
from importlib import import_module

from feedbench.loading.encoding_names import parse_encoding
from feedbench.loading.engines import engine_kind
from feedbench.loading.engines.protocol import OrderedEngine, Settings, UnsupportedError
from feedbench.loading.extras import require_extras
from feedbench.loading.stores.split import StoredSplit

Maker = Callable[[StoredSplit, Settings], OrderedEngine]


def load_engine(name: str) -> Maker:
    require_extras(engine_kind(name).requires)
    make: Maker = import_module(f"feedbench.loading.engines.{engine_kind(name).module}").make
    return make


def obstacle(name: str, settings: Settings, crops: bool = False) -> str | None:
    """What the engine cannot do of these settings. `crops` asks it to tell its crops."""
    kind, views = engine_kind(name), settings.full_views
    needs = (
        (any(view.transform for view in views), kind.takes_transform, "run a Python transform"),
        (any(view.interpolation != "auto" for view in views), kind.takes_filters, "resize with a named filter"),
        (len(views) > 1, kind.takes_views, "cut several views"),
        (crops, kind.known_crops, "tell its crops"),
    )
    return next((what for wanted, able, what in needs if wanted and not able), None)


def refuse_obstacle(name: str, settings: Settings, crops: bool = False) -> None:
    if what := obstacle(name, settings, crops):
        raise UnsupportedError(f"unsupported: the {name} engine cannot {what}; the threads and torch engines can")


def make_engine(name: str, split: StoredSplit, settings: Settings, crops: bool = False) -> OrderedEngine:
    store = split.description.store
    if name not in split.kind.engines:
        raise UnsupportedError(f"the {store} store is read by {' or '.join(split.kind.engines)}, not by {name}.")
    if settings.weights is not None and split.kind.streams:
        raise UnsupportedError(
            f"the {store} store is read from end to end, so it cannot draw samples by weights; export to a store "
            "with random access, such as hdf5_packed."
        )
    if (family := parse_encoding(split.description.encoding).family) in engine_kind(name).unreadable:
        raise UnsupportedError(f"unsupported: the {name} engine cannot decode {family}; the torch engine can")
    refuse_obstacle(name, settings, crops)
    return load_engine(name)(split, settings)
