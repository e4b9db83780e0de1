"""Draws delivered samples for the eye, with their labels."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import torch
from PIL import Image, ImageDraw, ImageFont

from feedbench.loading.recipes.choosing import Views
from feedbench.loading.recipes.recipe import Recipe

_SIDE, _GAP, _CAPTION, _ACROSS = 192, 6, 18, 4


def _pictures(image: Any, recipe: Recipe) -> list[Image.Image]:
    """Normalising is undone. Where Python did it, the values are stretched to the range of bytes."""
    if isinstance(image, list | tuple):
        return [picture for each in image for picture in _pictures(each, recipe)]
    if isinstance(image, Image.Image):
        return [image.convert("RGB")]
    values = torch.as_tensor(image).cpu()
    values = (
        values.permute(2, 0, 1) if values.ndim == 3 and values.shape[0] > 4 else values.reshape(-1, *values.shape[-2:])
    )
    if values.is_floating_point():
        values = values.float()
        if wanted := recipe.values:
            mean, std = (torch.tensor(each[: len(values)]).view(-1, 1, 1) for each in (wanted.mean, wanted.std))
            values = values * std + mean
        else:
            values = (values - values.min()) / (values.max() - values.min()).clamp(min=1e-6)
        values = (255 * values).round().clamp(0, 255)
    return [Image.fromarray(np.ascontiguousarray(values[:3].expand(3, -1, -1).byte().permute(1, 2, 0).numpy()))]


def _caption(label: Any, classes: Sequence[str]) -> str:
    label = label.tolist() if hasattr(label, "tolist") else label
    return f"{label}: {classes[label]}" if isinstance(label, int) and 0 <= label < len(classes) else str(label)


def unbatched(batch: Any) -> Iterator[Any]:
    """Each sample of a batch's pictures and labels."""

    def own(images: Any, row: int) -> Any:
        return [own(each, row) for each in images] if isinstance(images, list | tuple) else images[row]

    return ((own(batch[0], row), label) for row, label in enumerate(batch[1]))


def sheet(items: Sequence[Sequence[Any]], views: Views, classes: Sequence[str]) -> Image.Image:
    """An item is a picture or its views, and a label. The views of one sample share a row."""
    cells: list[tuple[Image.Image, str]] = []
    for images, label, *_ in items:
        own = zip(images, views.recipes, strict=True) if views.as_list else [(images, views.recipes[0])]
        cells += [(picture, _caption(label, classes)) for each in own for picture in _pictures(*each)]
    each = len(cells) // len(items)
    across, scale = min(len(cells), each * max(1, _ACROSS // each)), _SIDE / max(max(cell[0].size) for cell in cells)
    wide, high = (round(scale * max(cell[0].size[axis] for cell in cells)) + _GAP for axis in (0, 1))
    page = Image.new("RGB", (across * wide + _GAP, -(-len(cells) // across) * (high + _CAPTION) + _GAP), "white")
    for number, (picture, caption) in enumerate(cells):
        cell = Image.new("RGB", (wide - _GAP, high + _CAPTION), "white")
        size = max(1, round(scale * picture.width)), max(1, round(scale * picture.height))
        cell.paste(picture.resize(size, Image.Resampling.NEAREST if scale > 1 else Image.Resampling.BILINEAR))
        ImageDraw.Draw(cell).text((0, size[1] + 2), caption, "black", ImageFont.load_default(12))
        page.paste(cell, (_GAP + number % across * wide, _GAP + number // across * (high + _CAPTION)))
    return page
