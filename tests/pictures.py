"""Small synthetic pictures that differ clearly from each other and between their colour channels."""

import numpy as np
from PIL import Image


def picture(seed, width=96, height=72):
    coarse = np.random.default_rng(seed).integers(0, 256, (4, 4, 3), np.uint8)
    return np.asarray(Image.fromarray(coarse).resize((width, height), Image.Resampling.BICUBIC))


def make_class_folders(root, classes=("ant", "bee", "cat"), per_class=8, width=96, height=72):
    for number, label in enumerate(classes):
        (root / label).mkdir(parents=True)
        for place in range(per_class):
            pixels = picture(number * per_class + place, width + place % 8, height)
            Image.fromarray(pixels).save(root / label / f"{number}_{place:03d}.jpg", quality=95)
    return root
