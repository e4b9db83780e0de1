"""A usual training script: OpenCV reads the files, and albumentations does the rest.

IMAGES=/data/train python examples/own_pipeline/before.py
"""

import os
from pathlib import Path

import albumentations as A
import cv2
import torch
from loop import MEAN, STD, options, train
from torch.utils.data import DataLoader, Dataset

cv2.setNumThreads(0)  # OpenCV's own threads would compete with the DataLoader's workers.

AUGMENTATIONS = [
    A.Affine(rotate=(-15, 15), shear=(-8, 8), p=0.5),
    A.ColorJitter(0.4, 0.4, 0.4, 0.1, p=0.8),
    A.GaussianBlur(p=0.2),
    A.CoarseDropout(p=0.25),
]


class Photos(Dataset[tuple[torch.Tensor, int]]):
    def __init__(self, root: Path, transform: A.Compose) -> None:
        self.classes = sorted(folder.name for folder in root.iterdir() if folder.is_dir())
        self.samples = [(file, label) for label, name in enumerate(self.classes) for file in (root / name).iterdir()]
        self.transform = transform

    def __len__(self) -> int:
        return len(self.samples)

    def __getitem__(self, index: int) -> tuple[torch.Tensor, int]:
        file, label = self.samples[index]
        pixels = cv2.imread(str(file))
        if pixels is None:
            raise OSError(f"{file} cannot be read")
        return self.transform(image=cv2.cvtColor(pixels, cv2.COLOR_BGR2RGB))["image"], label


def make_loader(workers: int = 2, batch_size: int = 64) -> DataLoader[tuple[torch.Tensor, int]]:
    crop = [A.RandomResizedCrop((224, 224)), A.HorizontalFlip()]
    transform = A.Compose([*crop, *AUGMENTATIONS, A.Normalize(MEAN, STD), A.ToTensorV2()])
    photos = Photos(Path(os.environ["IMAGES"]), transform)
    return DataLoader(photos, batch_size, shuffle=True, num_workers=workers, persistent_workers=True, drop_last=True)


if __name__ == "__main__":
    given = options()
    train(make_loader(given.workers, given.batch_size), given)
