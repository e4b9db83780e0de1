"""Segmentation and detection beside torchvision v2 and DALI: python benchmarks/masks_and_boxes.py IMAGES

IMAGES has JPEG photographs in class folders. Each gets a synthetic mask, as a PNG file, and synthetic boxes. All read
them in place, and deliver normalised float32 pictures and int64 masks. DALI is spared the boxes. It needs the extras.
"""

import argparse
import sys
import tempfile
import warnings
from contextlib import closing
from pathlib import Path
from typing import Any

import numpy as np
import torch
from augmentation import CORES, of_dali, of_dataset, of_loader, rates
from augmentation_rivals import MEAN, STD
from goals import MISSED, report
from PIL import Image, ImageDraw
from torch.utils.data import Dataset, default_collate
from torchvision import tv_tensors
from torchvision.datasets import ImageFolder
from torchvision.transforms import v2

from feedbench import open_files, open_loader
from feedbench.loading.recipes.choosing import choose_views

FIELDS = {"segmentation": ["mask"], "scale_jitter": ["boxes", "box_labels"]}
BATCH_SIZES = {"segmentation": 16, "scale_jitter": 8}
_OBJECTS, _CLASSES = 7, 21


def synthetic_targets(files: list[Path], folder: Path) -> tuple[list[Path], list[np.ndarray]]:
    """Ellipses with an outline of 255, as in Pascal VOC, and about as many as a picture of COCO has objects."""
    chance, masks, boxes = np.random.default_rng(0), [], []
    for number, file in enumerate(files):
        with Image.open(file) as image:
            mask = Image.new("L", image.size)
        corners = np.sort(chance.uniform(0, mask.size, (_OBJECTS, 2, 2)), axis=1).reshape(-1, 4)
        boxes.append(np.column_stack([corners, chance.integers(1, _CLASSES, _OBJECTS)]))
        for *box, label in boxes[-1].tolist():
            ImageDraw.Draw(mask).ellipse(box, int(label), outline=255, width=3)
        masks.append(folder / f"{number}.png")
        mask.save(masks[-1])
    return masks, boxes


class Stock(Dataset[Any]):
    """As torchvision's own datasets are, once they are wrapped for v2."""

    def __init__(self, name: str, files: list[Path], masks: list[Path], boxes: list[np.ndarray]) -> None:
        self._name, self._files, self._masks, self._boxes = name, files, masks, boxes
        (recipe,) = choose_views({"recipe": name, "mean": MEAN, "std": STD}).recipes
        last = v2.ToDtype({tv_tensors.Mask: torch.int64, "others": None})
        self._transform = v2.Compose([recipe.stock(), last if name == "segmentation" else v2.SanitizeBoundingBoxes()])

    def __len__(self) -> int:
        return len(self._files)

    def __getitem__(self, number: int) -> Any:
        image = Image.open(self._files[number]).convert("RGB")
        if self._name == "segmentation":
            return self._transform(image, tv_tensors.Mask(Image.open(self._masks[number])))
        own = torch.from_numpy(self._boxes[number])
        boxes = tv_tensors.BoundingBoxes(own[:, :4].float(), format="XYXY", canvas_size=image.size[::-1])
        return self._transform(image, {"boxes": boxes, "labels": own[:, 4].long()})


def with_listed_targets(items: list[Any]) -> Any:
    return default_collate([image for image, _ in items]), [target for _, target in items]


def dali_pipeline(name: str, files: list[Path], masks: list[Path]) -> Any:
    from nvidia.dali import fn, pipeline_def, types

    def read(paths: list[Path], kind: Any) -> Any:
        encoded, _ = fn.readers.file(files=list(map(str, paths)), random_shuffle=True, seed=1, dont_use_mmap=True)
        return fn.decoders.image(encoded, device="cpu", output_type=kind)

    def graph() -> Any:
        side = 480 if name == "segmentation" else 1024
        crop = {f"crop_pos_{axis}": fn.random.uniform(range=(0, 1)) for axis in "xy"}
        crop |= {"crop": (side, side), "out_of_bounds_policy": "pad", "mirror": fn.random.coin_flip()}
        values: dict[str, Any] = {"mean": [255 * each for each in MEAN], "std": [255 * each for each in STD]}
        if name == "segmentation":
            size = {"resize_shorter": fn.random.uniform(range=(260, 1040))}
        else:
            size = {"resize_longer": fn.random.uniform(range=(0.1 * side, 2 * side))}
        whole: Any = fn.resize(read(files, types.RGB), **size)
        images = fn.crop_mirror_normalize(whole, **crop, **values)
        if name != "segmentation":
            return images
        resized = fn.resize(read(masks, types.GRAY), **size, interp_type=types.INTERP_NN)
        cut = fn.crop_mirror_normalize(resized, **crop, fill_values=255, dtype=types.UINT8)
        return images, fn.cast(cut, dtype=types.INT64)

    pipeline = pipeline_def(graph)(batch_size=BATCH_SIZES[name], num_threads=CORES, device_id=None)
    pipeline.build()
    return pipeline


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("images", type=Path)
    parser.add_argument("--recipes", nargs="+", choices=FIELDS, default=list(FIELDS))
    parser.add_argument("--seconds", type=float, default=2, help="of a turn")
    parser.add_argument("--rounds", type=int, default=4)
    parser.add_argument("--samples", type=int, default=1000)
    given = parser.parse_args()
    torch.set_num_threads(1)
    warnings.filterwarnings("ignore", module="nvidia")
    files = [Path(file) for file, _ in ImageFolder(given.images).samples]
    files = files[:: -(-len(files) // given.samples)]
    with tempfile.TemporaryDirectory() as scratch:
        masks, boxes = synthetic_targets(files, Path(scratch))
        for name in given.recipes:
            size, dataset = BATCH_SIZES[name], open_files(files, masks=masks, boxes=boxes)
            loader = open_loader(dataset, recipe=name, fields=FIELDS[name], batch_size=size, mean=MEAN, std=STD)
            collate = default_collate if name == "segmentation" else with_listed_targets
            with closing(loader):
                turns = {
                    "torchvision v2": of_dataset(Stock(name, files, masks, boxes), len(files), size, collate),
                    "DALI": of_dali(dali_pipeline(name, files, masks)),
                    "in place": of_loader(loader),
                }
                found = rates(turns, size, given.seconds, given.rounds)
            print(f"{name}, samples/s: {', '.join(f'{each} {rate:,.0f}' for each, rate in found.items())}")
            report(f"{name}: in place over torchvision v2", found["in place"] / found["torchvision v2"], low=4)
            report(f"{name}: in place over DALI", found["in place"] / found["DALI"], low=1)
    sys.exit(bool(MISSED))


if __name__ == "__main__":
    main()
