"""The recipes of augmentation.py in DALI and in albumentations, as their own docs advise writing them.

Where they lack an operation, they get its nearest and cheapest stand-in.
"""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from torch.utils.data import Dataset

MEAN, STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
# For each view: its size, scale, jitter, and the chances of a blur and of solarizing.
_STRONG, _MILD = (0.8, 0.8, 0.8, 0.2), (0.4, 0.4, 0.2, 0.1)
CONTRASTIVE = {
    "simclr": [(224, (0.08, 1.0), _STRONG, 0.5, 0.0)] * 2,
    "dino": [
        (224, (0.4, 1.0), _MILD, 1.0, 0.0),
        (224, (0.4, 1.0), _MILD, 0.1, 0.2),
        *[(96, (0.05, 0.4), _MILD, 0.5, 0.0)] * 8,
    ],
}


def dali_pipeline(name: str, files: Sequence[Path], batch_size: int, threads: int, floats: bool) -> Any:
    from nvidia.dali import fn, pipeline_def, types
    from nvidia.dali.auto_aug import augmentations, rand_augment, trivial_augment

    def chance(p: float) -> Any:
        return fn.random.coin_flip(probability=p)

    def between(low: float, high: float) -> Any:
        return fn.random.uniform(range=(low, high))

    def finished(images: Any) -> Any:
        if not floats:
            return images
        return fn.crop_mirror_normalize(images, mean=[255 * each for each in MEAN], std=[255 * each for each in STD])

    def contrastive(whole: Any, size: int, scale: Any, jitter: Any, blur: float, solarize: float) -> Any:
        images = fn.random_resized_crop(whole, size=size, random_area=scale, interp_type=types.INTERP_CUBIC)
        images = fn.flip(images, horizontal=chance(0.5))
        if chance(0.8):
            brightness, contrast, saturation = (between(1 - most, 1 + most) for most in jitter[:3])
            hue = between(-360 * jitter[3], 360 * jitter[3])
            images = fn.color_twist(images, brightness=brightness, contrast=contrast, saturation=saturation, hue=hue)
        if chance(0.2):
            images = fn.saturation(images, saturation=0)
        if chance(blur):
            images = fn.gaussian_blur(images, sigma=between(0.1, 2))
        if solarize and chance(solarize):
            images = augmentations.solarize.augmentation(mag_range=(128, 128))(
                images, magnitude_bin=0, num_magnitude_bins=1
            )
        return finished(images)

    def graph() -> Any:
        encoded, labels = fn.readers.file(files=list(map(str, files)), random_shuffle=True, dont_use_mmap=True)
        if name in CONTRASTIVE:
            whole = fn.decoders.image(encoded, device="cpu")
            return *[contrastive(whole, *view) for view in CONTRASTIVE[name]], labels
        crops = fn.decoders.image_random_crop(encoded, device="cpu", random_area=(0.08, 1.0))
        kind = types.INTERP_CUBIC if name == "timm" else types.INTERP_LINEAR
        images = fn.flip(fn.resize(crops, size=(224, 224), interp_type=kind), horizontal=chance(0.5))
        if name == "TrivialAugmentWide":
            images = trivial_augment.trivial_augment_wide(images, fill_value=0, interp_type=types.INTERP_LINEAR)
        elif name == "RandAugment":
            images = rand_augment.rand_augment(images, n=2, m=9, shape=(224, 224), interp_type=types.INTERP_NN)
        else:  # timm runs each of its two operations half of the time.
            images = rand_augment.rand_augment(images, n=1, m=27, shape=(224, 224), interp_type=types.INTERP_LINEAR)
            if chance(0.25):
                images = fn.erase(images, anchor=(60.0, 60.0), shape=(90.0, 90.0), axis_names="HW", fill_value=120)
        return finished(images), labels

    pipeline = pipeline_def(enable_conditionals=True)(graph)(batch_size=batch_size, num_threads=threads, device_id=None)
    pipeline.build()
    return pipeline


def _policy(library: Any, strength: float, degrees: float, warping: int) -> list[Any]:
    factor, shear = (1 - strength, 1 + strength), np.degrees(np.arctan(strength * degrees / 135))
    warps = [{"rotate": (-degrees, degrees)}]
    warps += [{"shear": {axis: (-shear, shear), other: (0, 0)}} for axis, other in ("xy", "yx")]  # type: ignore[dict-item]
    warps += [{"translate_px": {axis: (-32, 32), other: (0, 0)}} for axis, other in ("xy", "yx")]  # type: ignore[dict-item]
    return [
        library.NoOp(p=1),
        *(library.Affine(**warp, interpolation=warping, p=1) for warp in warps),
        library.RandomBrightnessContrast(strength, 0, p=1),
        library.RandomBrightnessContrast(0, strength, p=1),
        library.ColorJitter((1, 1), (1, 1), factor, (0, 0), p=1),
        library.Sharpen(p=1),
        library.Posterize((2, 7), p=1),
        library.Solarize((0, 1), p=1),
        library.AutoContrast(p=1),
        library.Equalize(mode="cv", p=1),
    ]


def _albumentations_views(name: str, floats: bool) -> list[Callable[..., Any]]:
    import albumentations as library
    import cv2

    def view(size: int, scale: Any, resizing: int, *steps: Any) -> Any:
        crop = library.RandomResizedCrop((size, size), scale, interpolation=resizing)
        ending = [library.Normalize(MEAN, STD)] * floats
        return library.Compose([crop, library.HorizontalFlip(), *steps, *ending, library.ToTensorV2()])

    if name in CONTRASTIVE:
        return [
            view(
                size,
                scale,
                cv2.INTER_CUBIC,
                library.ColorJitter(*jitter, p=0.8),
                library.ToGray(p=0.2),
                library.GaussianBlur(sigma_limit=(0.1, 2), p=blur),
                library.Solarize(p=solarize),
            )
            for size, scale, jitter, blur, solarize in CONTRASTIVE[name]
        ]
    if name == "TrivialAugmentWide":
        steps = [library.OneOf(_policy(library, 0.99, 135, cv2.INTER_LINEAR), p=1)]
    elif name == "RandAugment":
        steps = [library.OneOf(_policy(library, 0.27, 9, cv2.INTER_NEAREST), p=1) for _ in range(2)]
    else:
        steps = [library.OneOf(_policy(library, 0.81, 27, cv2.INTER_CUBIC), p=0.5) for _ in range(2)]
        steps.append(library.Erasing(fill="random", p=0.25))
    return [view(224, (0.08, 1.0), cv2.INTER_CUBIC if name == "timm" else cv2.INTER_LINEAR, *steps)]


class AlbumentationsFolder(Dataset[Any]):
    """OpenCV decodes straight to RGB, with no threads of its own, and the crop comes first."""

    def __init__(self, name: str, files: Sequence[Path], floats: bool) -> None:
        import cv2

        cv2.setNumThreads(0)
        self._files, self._views = list(map(str, files)), _albumentations_views(name, floats)
        self._read = lambda file: cv2.imread(file, cv2.IMREAD_COLOR_RGB)

    def __len__(self) -> int:
        return len(self._files)

    def __getitem__(self, number: int) -> Any:
        pixels = self._read(self._files[number])
        return [view(image=pixels)["image"] for view in self._views], 0
