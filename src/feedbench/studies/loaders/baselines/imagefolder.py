"""Image files, through ImageFolder's own loader and torchvision's transforms."""

import io
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from PIL import Image
from torchvision.datasets.folder import default_loader

from feedbench.loading.engines.dataloader import MapEngine, Parts
from feedbench.loading.engines.protocol import Engine, Settings
from feedbench.loading.engines.rendering import collated
from feedbench.loading.pictures.decoder import decode
from feedbench.preparing.in_place import files_of
from feedbench.preparing.sources.protocol import Source, entries_of
from feedbench.studies.loaders.baselines.targets import SourceTargets


class SourceBatches:
    """A dataset for `MapEngine`, over image files."""

    def __init__(self, source: Source, rows: pd.DataFrame, settings: Settings) -> None:
        self.source, self.entries = source, list(entries_of(rows))
        self._labels, self._indices = (rows[name].to_numpy(np.int64) for name in ("class_id", "index"))
        self.targets = SourceTargets(source, rows, settings) if settings.moved else None
        self.pipelines = self.targets.pipelines if self.targets else [recipe.stock() for recipe in settings.recipes]
        self._files = [str(file) for file in self.files()]

    def files(self) -> list[Path]:
        return list(map(Path, files_of(self.source, self.entries)))

    def read(self, position: int) -> bytes | np.ndarray:
        return Path(self._files[position]).read_bytes()

    def decode(self, content: bytes | np.ndarray) -> Image.Image:
        if isinstance(content, bytes):
            return Image.open(io.BytesIO(content)).convert("RGB")
        plain = content.dtype == np.uint8 and content.shape[2:] in ((), (3,))
        source = self.source
        pixels = content if plain else decode(content, source.max_pixels, source.value_range, source.alpha).pixels
        return Image.fromarray(pixels).convert("RGB")

    def load(self, position: int) -> Image.Image:
        image: Image.Image = default_loader(self._files[position])
        return image

    def load_batch(self, positions: list[int]) -> Iterable[Image.Image]:
        return map(self.load, positions)

    def finish(self, image: Image.Image) -> list[Any]:
        """Each view, cut from the one decoded picture."""
        return [pipeline(image) for pipeline in self.pipelines]

    def __getitem__(self, request: tuple[int, np.ndarray] | None) -> Parts | None:
        if request is None:
            return None
        positions = request[1] % len(self.entries)
        loaded = self.load_batch(own := positions.tolist())
        samples, moved = self.targets.finish(own, loaded) if self.targets else (list(map(self.finish, loaded)), ())
        images, *others = collated(samples)
        return Parts(images, self._labels[positions], self._indices[positions], tuple(others), moved=moved)

    def close(self) -> None:
        """No file stays open."""


class ContainerBatches(SourceBatches):
    """For pictures that have no files of their own."""

    def load(self, position: int) -> Image.Image:
        return self.decode(self.read(position))


def make(source: Source, rows: pd.DataFrame, settings: Settings) -> Engine:
    return MapEngine(SourceBatches(source, rows, settings), len(rows), settings)
