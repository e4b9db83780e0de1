"""The one table of what `effort` presets. docs/reference/configuration.md is made from it."""

from dataclasses import dataclass
from typing import Generic, TypeVar

from feedbench.loading.stores import STORES

T = TypeVar("T")


@dataclass(frozen=True)
class Preset(Generic[T]):
    key: str
    """The key that overrides it. One without a key is not shown in the docs."""
    meaning: str
    quick: T
    standard: T
    thorough: T


_ENCODINGS = ["original", "tiled", "jpeg-256-90", "tiled-256-90", "yuv-256", "raw-256"]
_FEW_ENCODINGS = ["original", "tiled", "jpeg-256-90", "yuv-256"]
_LARGER = ["tiled-384-90", "tiled-512-90"]

SAMPLE_PER_CORE = Preset("loaders.sample", "Images per core, counting at least 4", 128, 256, 1024)
LOADER_STORES = Preset("loaders.stores", "Stores", ["folder", "hdf5_packed"], list(STORES), list(STORES))
LOADER_ENCODINGS = Preset(
    "loaders.encodings", "Encodings", _FEW_ENCODINGS, _ENCODINGS, [*_ENCODINGS, "mixed-500-0.5-90"]
)
LARGER_COPIES = Preset("loaders.encodings", "More, if the pictures are that large", [], _LARGER, _LARGER)
LOADER_BATCH_SIZES = Preset("loaders.batch_sizes", "Batch sizes", [32, 64], [64, 32, 128], [64, 16, 32, 128, 256])
LOADER_REPEATS = Preset("loaders.repeats", "Turns, doubled if undecided", 2, 3, 8)
LOADER_SECONDS = Preset("loaders.seconds", "Seconds", 0.05, 0.1, 0.5)
TUNING_PREFETCHES = Preset("", "The least length of a tuning turn, in multiples of the prefetched batches", 0, 0, 2)
FINALISTS = Preset("loaders.finalists", "Finalists", 1, 2, 4)
RIVAL_SHARE = Preset("loaders.engines", "Share of the best rate that gets an engine tuned", 0.75, 0.6, 0.0)
CONFIRM_ROUNDS = Preset("loaders.rounds", "The least rounds", 5, 8, 16)
CONFIRM_PREFETCHES = Preset("", "The least length of a confirming turn, in the same multiples", 1, 1, 2)
CONFIRM_PRECISION = Preset("", "Confirming ends once the speed-ups are known within this share", 0.2, 0.08, 0.03)
CONFIRM_SECONDS = Preset("loaders.rounds", "The most seconds of further rounds", 6, 25, 600)
CHECK_SECONDS = Preset[float]("", "The least seconds of a loader in the check of the forecast", 0.3, 0.9, 5)
QUALITY_PICTURES = Preset("", "Pictures whose crops are compared across the encodings", 48, 128, 1024)

LAYOUT_THUMBNAILS = Preset("layouts.samples", "Thumbnails of `images`", 500, 1_000, 10_000)
LAYOUT_ARRAYS = Preset("layouts.samples", "Of `layouts.arrays`, within 1 GiB", 2_000, 10_000, 100_000)
ARRAY_CODECS = Preset("layouts.codecs", "For a single array", "blosc", "plain", "all")
NODE_CODECS = Preset("layouts.codecs", "For the other layouts", "none", "none", "plain")
CHUNK_ROWS = Preset[list[int | str]]("layouts.chunk_rows", "Rows per chunk", ["auto"], ["auto"], ["auto", 1, 50, 1024])
ZLIB_CHUNK_ROWS = Preset[list[int | str]](
    "layouts.chunk_rows", "With zlib or no codec", ["auto"], ["auto", 1], ["auto", 1, 50, 1024]
)
LAYOUT_REPEATS = Preset("layouts.repeats", "Repeats, doubled if undecided", 2, 3, 5)
LAYOUT_SECONDS = Preset[float]("layouts.seconds", "Seconds", 0.1, 0.25, 2)
DEMO_LAYOUT_SECONDS = Preset("layouts.seconds", "On the demo", 0.01, 0.02, 0.2)

TRAINING_SIZES = Preset("training.batch_sizes", "How many", 4, 5, 8)
LONGEST_STEP_S = Preset[float]("training.batch_sizes", "The longest step on a CPU, in seconds", 0.5, 2, 8)
TRAINING_REPEATS = Preset("training.repeats", "Rounds, doubled if undecided", 3, 5, 10)
TRAINING_SECONDS = Preset[float]("training.seconds", "Seconds", 0.02, 0.04, 1)

MESSAGE_MIB = Preset("", "The largest message of a collective, in MiB", 8, 16, 128)
COLLECTIVE_REPEATS = Preset("", "Repeats of each message size", 3, 5, 9)
COLLECTIVE_SECONDS = Preset("", "The seconds of one such repeat", 0.01, 0.015, 0.1)
GRADIENT_SECONDS = Preset[float]("", "The seconds for which the gradients are profiled", 0.4, 0.8, 5)
