"""The same job after the switch. The export's loader decodes, crops and flips, and the augmentations stay as they were.

EXPORT=results/own_pipeline/export python examples/own_pipeline/after.py
"""

import os

import albumentations as A
import torch
from before import AUGMENTATIONS
from loop import options, train

import feedbench

TRANSFORM = A.Compose([*AUGMENTATIONS, A.ToTensorV2()])


def augment(image: torch.Tensor) -> torch.Tensor:
    augmented: torch.Tensor = TRANSFORM(image=image.permute(1, 2, 0).numpy())["image"]
    return augmented


if __name__ == "__main__":
    given = options()
    settings = {"workers": given.workers, "batch_size": given.batch_size, "drop_last": True}
    train(feedbench.open_loader(os.environ["EXPORT"], transform=augment, **settings), given)
