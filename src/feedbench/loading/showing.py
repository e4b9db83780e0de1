"""Draws delivered samples for the eye, with their labels, masks and boxes."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import repeat
from typing import Any

import numpy as np
import torch
from PIL import Image, ImageDraw, ImageFont

from feedbench.loading.recipes.choosing import Views
from feedbench.loading.recipes.recipe import Recipe
from feedbench.loading.samples.targets import BOX_LABELS, BOXES, MASK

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


def unbatched(batch: Any, moving: Sequence[str], as_list: bool) -> Iterator[Any]:
    """Each sample of a batch's pictures and labels, with its mask and its boxes."""

    def own(images: Any, row: int) -> Any:
        return [own(each, row) for each in images] if isinstance(images, list | tuple) else images[row]

    for row, label in enumerate(batch[1]):
        moved = {name: [view[row] for view in batch[2][name]] if as_list else batch[2][name][row] for name in moving}
        yield own(batch[0], row), label, moved


def _colours(values: np.ndarray) -> np.ndarray:
    """Neighbouring numbers lie far apart in hue, by the golden ratio."""
    angles = 2 * np.pi * (0.618 * values[..., None] - np.arange(3) / 3)
    return np.asarray((127.5 * (1 + np.cos(angles))).astype(np.uint8))


def marked(picture: Image.Image, scale: float, moved: Mapping[str, Any], names: Sequence[str]) -> Image.Image:
    """A mask tints all but its value 0, and 255 in white. The picture is `scale` times its delivered size."""
    if MASK in moved:
        mask = torch.as_tensor(moved[MASK]).cpu().numpy()
        tints = np.dstack([np.where(mask[..., None] == 255, 255, _colours(mask)), 128 * (mask != 0)]).astype(np.uint8)
        layer = Image.fromarray(tints).resize(picture.size, Image.Resampling.NEAREST)
        picture.paste(layer, mask=layer)
    boxes, pen = moved[BOXES].tolist() if BOXES in moved else [], ImageDraw.Draw(picture)
    for box, label in zip(boxes, moved[BOX_LABELS].tolist() if BOX_LABELS in moved else repeat(None), strict=False):
        colour, corners = tuple(_colours(np.array(label or 0)).tolist()), [scale * each for each in box]
        pen.rectangle(corners, outline=colour, width=2)
        if label is not None:
            name, font = names[label] if 0 <= label < len(names) else str(label), ImageFont.load_default(10)
            pen.text((corners[0] + 3, corners[1] + 1), name, "white", font, stroke_width=1, stroke_fill="black")
    return picture


def sheet(
    items: Sequence[Sequence[Any]],
    views: Views,
    classes: Sequence[str],
    moving: Sequence[str] = (),
    box_classes: Sequence[str] = (),
) -> Image.Image:
    """An item is a picture or its views, a label and perhaps fields. The views of one sample share a row."""
    cells: list[tuple[Image.Image, str, dict[str, Any]]] = []
    for images, label, *fields in items:
        moved = {name: fields[0][name] for name in moving}
        for view, (made, recipe) in enumerate(zip(images if views.as_list else [images], views.recipes, strict=True)):
            own = {name: each[view] if views.as_list else each for name, each in moved.items()}
            cells += [(picture, _caption(label, classes), own) for picture in _pictures(made, recipe)]
    each = len(cells) // len(items)
    across, scale = min(len(cells), each * max(1, _ACROSS // each)), _SIDE / max(max(cell[0].size) for cell in cells)
    wide, high = (round(scale * max(cell[0].size[axis] for cell in cells)) + _GAP for axis in (0, 1))
    page = Image.new("RGB", (across * wide + _GAP, -(-len(cells) // across) * (high + _CAPTION) + _GAP), "white")
    for number, (picture, caption, own) in enumerate(cells):
        cell = Image.new("RGB", (wide - _GAP, high + _CAPTION), "white")
        size = max(1, round(scale * picture.width)), max(1, round(scale * picture.height))
        resized = picture.resize(size, Image.Resampling.NEAREST if scale > 1 else Image.Resampling.BILINEAR)
        cell.paste(marked(resized, scale, own, box_classes))
        ImageDraw.Draw(cell).text((0, size[1] + 2), caption, "black", ImageFont.load_default(12))
        page.paste(cell, (_GAP + number % across * wide, _GAP + number // across * (high + _CAPTION)))
    return page
