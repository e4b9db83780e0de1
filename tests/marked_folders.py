"""A folder of synthetic pictures whose every sample can be told from its pixels, as those of exports.py can."""

import numpy as np
from PIL import Image

CLASSES = ["ant", "bee", "cat"]


def make_marked_folder(root, count=30, classes=CLASSES, first=0):
    """Blue is five times the sample's number, which is `first` more than its index."""
    for index in range(count):
        pixels = np.random.default_rng(first + index).integers(0, 255, (6, 7, 3), np.uint8)
        pixels[..., 2] = 5 * (first + index)
        (file := root / classes[index * len(classes) // count] / f"{index:02d}.png").parent.mkdir(
            parents=True, exist_ok=True
        )
        Image.fromarray(pixels).resize((40 + index % 3, 36), Image.Resampling.BILINEAR).save(file)
    return root
