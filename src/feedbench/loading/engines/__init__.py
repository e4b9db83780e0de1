"""The loaders. Each delivers the same batches: see protocol.py.

A new engine is one module with a `make(samples, settings)` that returns an `OrderedEngine`, and one entry here.
"""

from collections.abc import Iterable
from dataclasses import dataclass, replace

from feedbench.errors import UserError, nearest
from feedbench.loading.extras import install_hint
from feedbench.loading.stores import STORES, Access


@dataclass(frozen=True)
class EngineKind:
    """What planning, measuring and advising need to know of an engine without importing its library."""

    module: str
    """The module beside the registry that makes it."""
    libraries: tuple[str, ...]
    """The distributions whose versions shape its speed."""
    reads: tuple[Access, ...] = ()
    options: tuple[str, ...] = ()
    """The keys under `loaders` that reach it beside the pipeline's. The last part of each is a field of `Settings`."""
    requires: tuple[str, ...] = ()
    """The optional libraries without which it cannot run."""
    install_hint: str = ""
    least_workers: int = 0
    """0 if it can work in the caller's own thread."""
    exceeds_cores: bool = True
    """It can run more workers than there are cores."""
    takes_transform: bool = True
    """It runs any recipe, and not only a bilinear crop and a flip."""
    takes_views: bool = True
    """It can cut several views from a picture."""
    known_crops: bool = False
    """It takes the random crops of its recipes, so verification can check them and `fields` tell them."""
    renders: bool = False
    """It reads and decodes through rendering.py, with our JPEG decoder and our hints for uncached files."""
    maps_files: bool = False
    compiled: bool = False
    """Its steps are fused in code that it compiles or loads when it first starts, so they cannot be timed apart."""
    shares_the_gil: bool = False
    """Its workers compete with the training loop for Python's lock."""
    on_gpu: bool = False
    """It needs a GPU, takes some of its time and memory, and delivers its batches there."""
    unreadable: tuple[str, ...] = ()
    """The families of encodings that it cannot decode."""


_RENDERING = ("torch", "numpy", "opencv", "simplejpeg", "pillow")
_DALI = EngineKind(
    "dali",
    ("dali", "torch"),
    reads=("dali",),
    requires=("dali",),
    install_hint=install_hint("dali"),
    least_workers=1,
    takes_transform=False,
    known_crops=True,
    compiled=True,
    unreadable=("yuv",),
)

# Simplest first: this order breaks ties, and the first that reads a store is its default.
ENGINES = {
    "threads": EngineKind(
        "threads",
        _RENDERING,
        reads=("indexed", "ffcv"),
        least_workers=1,
        known_crops=True,
        renders=True,
        maps_files=True,
        shares_the_gil=True,
    ),
    "torch": EngineKind(
        "stored",
        _RENDERING,
        reads=("indexed", "stream"),
        options=("start_method",),
        known_crops=True,
        renders=True,
    ),
    "ffcv": EngineKind(
        "ffcv",
        ("ffcv", "numba", "torch", "opencv"),
        reads=("ffcv",),
        options=("ffcv.order", "ffcv.os_cache"),
        requires=("ffcv", "numba"),
        install_hint=(
            "FFCV is not installed; run sudo apt-get install g++ pkg-config libopencv-dev libturbojpeg0-dev, "
            "then ./run again (or feedbench install ffcv)"
        ),
        least_workers=1,
        exceeds_cores=False,
        takes_transform=False,
        takes_views=False,
        maps_files=True,
        compiled=True,
    ),
    "litdata": EngineKind(
        "litdata",
        (*_RENDERING, "litdata"),
        reads=("litdata",),
        options=("start_method",),
        requires=("litdata",),
        install_hint=install_hint("litdata"),
        known_crops=True,
        renders=True,
    ),
    "dali": _DALI,
    "dali_gpu": replace(_DALI, module="dali_gpu", on_gpu=True),
}


def engines_for(access: Iterable[Access]) -> tuple[str, ...]:
    """Those that read in any of these ways, with the simplest first."""
    return tuple(name for name, kind in ENGINES.items() if set(access) & set(kind.reads))


def store_engines(store: str) -> tuple[str, ...]:
    return engines_for(STORES[store].ways)


def engine_kind(name: str) -> EngineKind:
    if name not in ENGINES:
        raise UserError(f'unknown engine "{name}"; {nearest(name, ENGINES)}')
    return ENGINES[name]
