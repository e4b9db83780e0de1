"""Makes an engine by name, or says what it cannot do. Each is imported only when it is chosen."""

from collections.abc import Callable
from importlib import import_module

from feedbench.loading.engines import engine_kind, engines_for
from feedbench.loading.engines.cached import through_cache
from feedbench.loading.engines.protocol import OrderedEngine, Settings, UnsupportedError
from feedbench.loading.extras import EXTRAS, require_libraries
from feedbench.loading.recipes.geometry import Resizing
from feedbench.loading.samples.cached_export import CachedExport
from feedbench.loading.samples.protocol import Samples
from feedbench.loading.samples.subset import Subset

Maker = Callable[[Samples, Settings], OrderedEngine]


def load_engine(name: str) -> Maker:
    require_libraries(library for library in engine_kind(name).requires if library in EXTRAS)
    make: Maker = import_module(f"feedbench.loading.engines.{engine_kind(name).module}").make
    return make


def obstacle(name: str, settings: Settings, crops: bool = False) -> str | None:
    """What the engine cannot do of these settings. `crops` asks it to tell its crops."""
    kind, recipes = engine_kind(name), settings.recipes
    moves = [move for recipe in recipes for move in recipe.geometry.moves]
    named_filter = any(isinstance(move, Resizing) and move.resampling.exact for move in moves)
    needs = (
        (any(recipe.python for recipe in recipes), kind.takes_transform, "run a Python transform"),
        (named_filter, kind.takes_transform, "resize with a named filter"),
        (not all(recipe.plain for recipe in recipes), kind.takes_transform, "run more than a bilinear crop and a flip"),
        (len(recipes) > 1, kind.takes_views, "cut several views"),
        (settings.sampled, kind.renders, "follow a sampler"),
        (settings.planar, kind.renders, "deliver contiguous batches"),
        (bool(settings.moved), kind.renders, "deliver masks or boxes"),
        (crops, kind.known_crops, "tell its crops"),
    )
    return next((what for wanted, able, what in needs if wanted and not able), None)


def refuse_obstacle(name: str, settings: Settings, crops: bool = False) -> None:
    if what := obstacle(name, settings, crops):
        raise UnsupportedError(f"unsupported: the {name} engine cannot {what}; the threads and torch engines can")


def make_engine(name: str, samples: Samples, settings: Settings, crops: bool = False) -> OrderedEngine:
    whole = samples.whole if isinstance(samples, Subset) else samples
    if isinstance(whole, CachedExport) and not settings.sampled:
        starts = samples.positions.searchsorted(whole.starts) if isinstance(samples, Subset) else whole.starts
        return through_cache(name, whole, starts, settings, lambda: _make(name, samples, settings, crops))
    for export in (leaf for leaf in samples.leaves() if isinstance(leaf, CachedExport)):
        export.fetch_all("a sampler" if settings.sampled else "a join", "open one split, and let the loader shuffle")
    return _make(name, samples, settings, crops)


def _make(name: str, samples: Samples, settings: Settings, crops: bool) -> OrderedEngine:
    able = engines_for(samples.access)
    # Processes can read whatever threads can, though only Python steps make that worth their while.
    for_python = name == "torch" and "threads" in able and any(recipe.python for recipe in settings.recipes)
    if name not in able and not for_python:
        raise UnsupportedError(f"{samples.source} is read by {' or '.join(able)}, not by {name}.")
    if settings.draws_freely and samples.streams:
        raise UnsupportedError(
            f"{samples.source} is read from end to end, so it cannot follow weights, repeats or a sampler; export to a "
            "store with random access, such as hdf5_packed."
        )
    refuse_obstacle(name, settings, crops)
    return load_engine(name)(samples, settings)
