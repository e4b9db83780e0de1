"""What is known of the user's own pipeline, and so what a speed-up covers."""

import math
from dataclasses import dataclass

import pandas as pd

from feedbench.studies.advice.capacity import RankingRow
from feedbench.studies.advice.settings import Context
from feedbench.studies.loaders.trial import SOURCE
from feedbench.units import counted

_STEPS = {"train": "random cropping", "eval": "centre cropping", "resize": "resizing"}
_READERS = {"imagefolder": "torchvision's stock ImageFolder", "h5py": "a plain h5py Dataset", "ffcv": "FFCV's Loader"}
# Of the baseline's time.
_WEIGHS_FROM = 0.2
# A candidate whose augmentation takes less than this share of the baseline's runs it in the kernel.
_TAKEN_OVER = 0.6


@dataclass(frozen=True)
class Pipeline:
    name: str = "train"
    size: int = 224
    transform: str | None = None
    """The function that every candidate was timed with."""
    own_loader: bool = False
    """The baseline is the user's own Dataset or DataLoader."""
    augment_share: float | None = None
    """Of the baseline's processor time. It stays after a switch."""
    own_workers: int | None = None
    views: int = 0
    recipe: str | None = None
    """The steps that every candidate was timed with."""
    source_side: int = 0
    """The long side of a typical picture, if the user did not choose the size."""
    in_python: bool = True
    """The kernel does not take the augmentation over."""
    moves_targets: bool = False
    """Every candidate delivered masks or boxes too."""

    @property
    def adds_augmentation(self) -> bool:
        """The candidates ran without the user's augmentation, so its time is added to theirs."""
        return self.own_loader and not (self.transform or self.recipe) and self.augment_share is not None

    @property
    def upper_bound(self) -> bool:
        """The baseline ran an augmentation of unknown cost, and the candidates did not."""
        return self.own_loader and not (self.transform or self.recipe) and self.augment_share is None

    def is_the_limit(self, baseline: RankingRow, fastest: RankingRow) -> bool:
        """The augmentation takes at least half of the time even of the fastest form, which runs it no faster."""
        share = self.augment_share or 0
        augment_s = share * baseline["cpu_s_per_sample"]
        return share >= _WEIGHS_FROM and self.in_python and augment_s >= fastest["cpu_s_per_sample"] / 2

    def enlarging(self) -> str | None:
        if not 0 < self.source_side < self.size:
            return None
        return (
            f"Your pictures are typically {self.source_side} pixels long, and every loader enlarged them to "
            f"{self.size}; set loaders.size to the size that you train at."
        )

    def covers(self, baseline: RankingRow) -> str:
        cutting = (
            f"cutting {counted(self.views, 'view')}" if self.views else f"{_STEPS[self.name]} to {self.size} pixels"
        )
        steps = f"reading, decoding and {cutting}"
        peer = _READERS.get(baseline["engine"], "the stock reader of your source")
        peer = "torchvision v2, which moves the masks or boxes as every candidate does" if self.moves_targets else peer
        peer = "your own loader, whose batches were not verified" if self.own_loader else peer
        share = f"{self.augment_share or 0:.0%} of the baseline's time"
        if self.recipe:
            weight = f", whose augmentation takes about {share}" * ((self.augment_share or 0) >= _WEIGHS_FROM)
            steps = f"reading, decoding and your recipe ({self.recipe})"
            return f"The speed-ups cover {steps}{weight}. The baseline is {peer}."
        if self.transform:
            weight = f" (about {share})" * ((self.augment_share or 0) >= _WEIGHS_FROM)
            return f"The speed-ups cover {steps}, and your {self.transform}{weight}. The baseline is {peer}."
        if self.adds_augmentation:
            return (
                f"The speed-ups cover {steps}. Your augmentation ({share}) was added to them by calculation; set "
                f"loaders.transform to measure it. The baseline is {peer}."
            )
        if self.own_loader:
            return f"The speed-ups cover {steps}, but not your augmentation. The baseline is {peer}."
        return (
            f"The speed-ups cover only {steps}, against {peer}. More augmentation would shrink them; set "
            "loaders.recipe or loaders.baseline to measure your own pipeline."
        )


def _known(value: float | None) -> float | None:
    return None if value is None or math.isnan(value) else value


def pipeline_of(context: Context, bottlenecks: pd.DataFrame, own_loader: bool) -> Pipeline:
    baseline = next(iter(bottlenecks[bottlenecks["store"] == SOURCE].to_dict("records")), {})
    share, workers = _known(baseline.get("augment_share")), _known(baseline.get("own_workers"))
    own_workers = None if workers is None else int(workers)
    # Nothing is known of the augmentation of candidates that ran without it.
    others = bottlenecks.loc[bottlenecks["store"] != SOURCE, "augment_s"]
    in_python = not 0 < others.min() < _TAKEN_OVER * baseline.get("augment_s", math.nan)
    shape = context.pipeline, context.size, context.transform
    moves = "fields" in context.arguments
    return Pipeline(
        *shape, own_loader, share, own_workers, context.views, context.recipe, context.source_side, in_python, moves
    )
