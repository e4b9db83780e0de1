"""Tells the work that an export takes over from the work that stays, in a Dataset whose code we do not know.

Nearly every Dataset reads, decodes, resizes and normalises through a few library functions. In a DataLoader's worker,
these are wrapped in clocks. What no clock sees counts as augmentation, so a library that is missing here makes the
promised gain too small rather than too large.
"""

import sys
import time
from collections import Counter, defaultdict
from collections.abc import Callable
from functools import wraps
from importlib import import_module
from typing import Any


def _transforms(*names: str) -> list[str]:
    """Ready-made transforms, whose own choice of a crop is no augmentation either. Not every library has each."""
    forms = ("torchvision.transforms:{}.forward", "torchvision.transforms.v2:{}.forward", "albumentations:{}.__call__")
    return [form.format(name) for form in forms for name in names]


# By role. A name is `module:attribute` or `module:class.method`.
_CALLS = {
    "open": (
        "PIL.Image:open",
        *("cv2:imread", "cv2:imdecode", "simplejpeg:decode_jpeg", "turbojpeg:TurboJPEG.decode", "tifffile:imread"),
        *(f"torchvision.io.image:{name}" for name in ("read_image", "decode_image", "decode_jpeg", "decode_png")),
    ),
    "read": ("h5py:Dataset.__getitem__", "tables:Array.__getitem__", "numpy:load", "torch:load"),
    "convert": (
        *("PIL.ImageFile:ImageFile.load", "PIL.ImageOps:exif_transpose", "PIL.Image:fromarray", "cv2:cvtColor"),
        *(f"PIL.Image:Image.{name}" for name in ("convert", "tobytes", "crop")),
    ),
    "resize": (
        *("PIL.Image:Image.resize", "cv2:resize", "torch.nn.functional:interpolate"),
        *_transforms("RandomResizedCrop", "Resize", "SmallestMaxSize"),
    ),
    "finish": (
        *_transforms("RandomHorizontalFlip", "HorizontalFlip", "CenterCrop"),
        *_transforms("Normalize", "ToDtype", "ToImage", "ToFloat", "ToTensorV2"),
        *(f"torchvision.transforms.functional:{name}" for name in ("to_tensor", "pil_to_tensor", "normalize")),
    ),
    "encode": ("PIL.Image:Image.save", "cv2:imencode", "torchvision.io.image:encode_jpeg"),
    "collate": ("torch.utils.data._utils.collate:collate",),
}
# An array this large, with rows and columns, is a picture and not its label or its boxes.
_PICTURE_VALUES = 28 * 28


def _is_picture(value: Any) -> bool:
    shape: Any = getattr(value, "shape", ())
    return len(shape) >= 2 and max(shape[0] * shape[1], shape[-2] * shape[-1]) >= _PICTURE_VALUES


class LibraryCalls:
    """The CPU seconds in each role, and the pictures that were opened. `on_picture` gets each opening's arguments."""

    def __init__(self, on_picture: Callable[[tuple[Any, ...]], None] = lambda _: None) -> None:
        self.seconds, self.pictures = defaultdict[str, float](float), 0
        self._on_picture, self._inside, self._encoded = on_picture, False, False
        self._served = Counter[str]()

    def install(self, dataset: Any) -> None:
        """For good, so only in a process that serves nothing else."""
        for module in ("cv2", "PIL.ImageFile", "PIL.ImageOps"):
            import_module(module)  # A Dataset may import them only with its first sample.
        wrappers: dict[int, Any] = {}
        for role, names in _CALLS.items():
            for name in names:
                module, _, path = name.partition(":")
                owner, (parent, _, attribute) = sys.modules.get(module), path.rpartition(".")
                owner = getattr(owner, parent, None) if parent else owner
                if owner is not None and (original := getattr(owner, attribute, None)):
                    wrapper = self._timed(role, name, original)
                    setattr(owner, attribute, wrapper)
                    wrappers |= {} if parent else {id(original): wrapper}
        # `from cv2 import imread` and `ImageFolder(loader=decode_image)` hold the function under a name of their own.
        for holder in (*sys.modules.values(), dataset):
            held = getattr(holder, "__dict__", None)
            if isinstance(held, dict):
                held.update({key: wrappers[id(value)] for key, value in list(held.items()) if id(value) in wrappers})

    def _timed(self, role: str, name: str, original: Callable[..., Any]) -> Callable[..., Any]:
        @wraps(original)
        def timed(*args: Any, **kwargs: Any) -> Any:
            if self._inside or not self._is_taken_over(role, name):
                return original(*args, **kwargs)
            if role == "open":
                self._opened(args)
            self._inside, started = True, time.process_time()
            try:
                result = original(*args, **kwargs)
            finally:
                self._inside = False
                self.seconds[role] += time.process_time() - started
            if role == "read" and _is_picture(result):
                self._opened(args)
            return result

        return timed

    def _opened(self, args: tuple[Any, ...]) -> None:
        self.pictures += 1
        self._on_picture(args)

    def _is_taken_over(self, role: str, name: str) -> bool:
        if role == "encode" or (role == "open" and self._encoded):
            # Compressing a picture and opening it again is an augmentation.
            self._encoded = role == "encode"
            return False
        if role in ("convert", "resize"):
            # Augmentations call these too. Only a picture's first call counts, and none after it has been resized.
            key = name if role == "convert" else role
            served = max(self._served[key], self._served["resize"])
            self._served[key] = min(served + 1, self.pictures)
            return served < self.pictures
        return True
