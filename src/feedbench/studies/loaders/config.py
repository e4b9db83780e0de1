"""The keys under `loaders`."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Annotated, Any, Literal

from pydantic import (
    AfterValidator,
    Field,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    ValidationInfo,
    WrapValidator,
    field_validator,
)

from feedbench.errors import nearest
from feedbench.loading.engines import ENGINES
from feedbench.loading.recipes.presets import PRESETS
from feedbench.loading.recipes.views import RECIPE_KEYS
from feedbench.preparing.encoding.names import EncodingName, StoreName
from feedbench.sections import Section, Size
from feedbench.studies.loaders.trial import IN_PLACE

if TYPE_CHECKING:
    EngineName = str
else:
    EngineName = Literal[tuple(ENGINES)]

Pipeline = Literal["train", "eval", "resize"]
Interpolation = Literal["auto", "bilinear", "bicubic", "lanczos"]
Side = Annotated[int, Field(ge=8, le=2048)]


def _ordered(ends: list[float]) -> list[float]:
    if len(ends) != 2 or not 0 < ends[0] <= ends[1]:
        raise ValueError(f"expected the least and the most, both above 0, as in [0.5, 1], but got {ends}")
    return ends


def _or_in_place(name: Any, as_store: Callable[[Any], str]) -> str:
    return IN_PLACE if str(name).strip().lower() == IN_PLACE else as_store(name)


Shares = Annotated[list[Annotated[float, Field(le=1)]], AfterValidator(_ordered)]
Ratios = Annotated[list[float], AfterValidator(_ordered)]


class ViewConfig(Section):
    """One of several crops of each picture. A key that it leaves out is taken from `loaders`."""

    size: Side | None = None
    pipeline: Pipeline | None = None
    scale: Shares | None = None
    ratio: Ratios | None = None
    flip: float | None = Field(None, ge=0, le=1)
    crop_pct: float | None = Field(None, gt=0, le=1)
    interpolation: Interpolation | None = None
    transform: str | None = None


class Hdf5Config(Section):
    """The `hdf5` and `hdf5_packed` stores."""

    compression: Literal["none", "lzf", "gzip"] = "none"
    """The filter on each image of the `hdf5` store."""
    chunk_cache: Size | None = None
    """Each open file's chunk cache, such as 64MiB."""
    swmr: bool = False
    """Open the files in single-writer, multiple-reader mode."""


class FfcvConfig(Section):
    """The `ffcv` engine."""

    order: Literal["random", "quasi_random", "sequential"] = "random"
    """FFCV's traversal order."""
    os_cache: bool = True
    """False makes FFCV read whole pages itself, for datasets larger than memory."""


class LoadersConfig(Section):
    """The loader study."""

    sample: int | None = Field(None, ge=1, le=1_000_000)
    """The most images to benchmark on."""
    sample_bytes: Size = 2 * 2**30
    """The most source bytes in that sample."""
    stores: list[Annotated[StoreName, WrapValidator(_or_in_place)]] | None = Field(None, min_length=1)
    """Any of in_place (your own files, with no copy), folder, hdf5, hdf5_packed, pytables, ffcv, lmdb, webdataset,
    parquet, lance, litdata."""
    encodings: list[EncodingName] | None = Field(None, min_length=1)
    """Any of original, tiled, raw, raw-<side>, yuv-<side>, jpeg-<side>-<quality>, tiled-<side>-<quality> (the short
    side), and FFCV's mixed-<long side>-<JPEG share>-<quality>. If you also name stores, every pair is measured."""
    engines: list[EngineName] = Field(list(ENGINES), min_length=1)
    """The engines to try, if installed."""
    baseline: str | None = None
    """module:function that returns the Dataset or DataLoader you train with. Every candidate runs its transform, if
    that can be read. Default: the source's stock reader, such as ImageFolder."""
    pipeline: Pipeline = "train"
    """train: random resized crop and flip. eval: centre crop, 224/256. resize: the whole picture."""
    size: Side = 224
    """The side of the delivered pictures."""
    scale: Shares | None = None
    """A random crop's share of the area. Default: [0.08, 1]."""
    ratio: Ratios | None = None
    """Its width over its height. Default: 3/4 to 4/3."""
    flip: float | None = Field(None, ge=0, le=1)
    """The chance that it is mirrored. Default: 0.5."""
    crop_pct: float | None = Field(None, gt=0, le=1)
    """The share of the short side that eval keeps. Default: 0.875."""
    views: list[ViewConfig] | None = Field(None, min_length=1)
    """Several crops of each picture, as in [{size: 224}, {size: 96, scale: [0.05, 0.4]}]. Each may override the keys of
    the crop, and transform."""
    interpolation: Interpolation = "auto"
    """auto is each engine's own; bilinear, bicubic and lanczos are Pillow's."""
    transform: str | None = None
    """module:function that augments one uint8 tensor of shape (3, size, size)."""
    recipe: str | None = None
    """A preset such as dino, or module:function that returns your whole torchvision or timm transform. It replaces the
    keys that describe the crop, apart from a preset's size."""
    workers: list[Annotated[NonNegativeInt, Field(le=1024)]] | None = Field(None, min_length=1)
    """The worker counts to try. Default: up to 1.5 times the cores."""
    batch_sizes: list[Annotated[PositiveInt, Field(le=16384)]] | None = Field(None, min_length=1)
    """The batch sizes to try. Screening uses the first."""
    page_cache: list[Literal["warm", "cold"]] | None = Field(None, min_length=1)
    """Default: warm and cold. quick leaves cold out if the dataset fits in memory."""
    search: Literal["staged", "grid"] = "staged"
    """staged varies one choice at a time, and tunes only the finalists. grid tries every candidate at every setting."""
    finalists: PositiveInt | None = None
    """How many of the fastest are tuned."""
    repeats: int | None = Field(None, ge=1, le=1000)
    """Turns per setting in screening and tuning."""
    rounds: int | None = Field(None, ge=2, le=100)
    """Rounds in which the finalists take turns. Default: until the intervals are narrow."""
    seconds: PositiveFloat | None = None
    """The least length of a warm turn."""
    whole_epochs: bool = False
    """Make each turn one epoch over the sample."""
    remeasure: bool = True
    """Measure again in the next run, if the machine was busy or the forecast's check failed."""
    timeout_s: PositiveFloat = 180
    """A candidate that delivers nothing for this long counts as hanging."""
    start_method: Literal["fork", "spawn", "forkserver"] | None = None
    """How DataLoader workers start. Default: fork on Linux, else spawn."""
    hdf5: Hdf5Config = Hdf5Config()
    ffcv: FfcvConfig = FfcvConfig()

    @property
    def recipe_options(self) -> dict[str, Any]:
        """The keys that describe the delivered pictures, for `recipes_of`."""
        own_size = self.recipe and "size" not in self.model_fields_set
        return self.model_dump(include=set(RECIPE_KEYS) - ({"size"} if own_size else set()), exclude_none=True)

    @property
    def recipe_functions(self) -> list[str]:
        """The user's code that those name."""
        named = [self.transform, *(view.transform for view in self.views or []), self.recipe]
        return [each for each in named if each and each not in PRESETS]

    @field_validator("recipe")
    @classmethod
    def _known_and_alone(cls, recipe: str | None, info: ValidationInfo) -> str | None:
        if recipe is not None and recipe not in PRESETS and ":" not in recipe:
            raise ValueError(f'"{recipe}" is neither a preset nor module:function; {nearest(recipe, PRESETS)}')
        for key in RECIPE_KEYS if recipe else ():
            if key != "size" and key in info.data and info.data[key] != cls.model_fields[key].default:
                raise ValueError(f"it describes the whole view, so it cannot go with loaders.{key}")
        return recipe

    @field_validator("stores", "encodings", mode="before")
    @classmethod
    def _split_at_commas(cls, names: list[Any]) -> list[str]:
        return [name for each in names for name in str(each).split(",")]
