"""What a translated recipe costs in Python, and what the kernel's short cuts cost its pictures."""

import sys
import threading

import numpy as np
import pytest
from jpegs import scene
from PIL import Image
from torchvision import transforms

from feedbench import open_files, open_loader
from feedbench.loading.pixels.kernel.binding import missing_kernel
from feedbench.preparing.encoding.codec import psnr

pytestmark = pytest.mark.skipif(bool(missing_kernel()), reason=missing_kernel())


@pytest.mark.parametrize(
    "recipe", ["rand_augment", "simclr", transforms.Compose([transforms.AutoAugment(), transforms.ToTensor()])]
)
def test_python_runs_nothing_for_each_sample(recipe, tmp_path):
    def calls(count):
        files, events = open_files([tmp_path / "1.jpg"] * count), []
        loader = open_loader(
            files, recipe=recipe, size=8 if isinstance(recipe, str) else None, batch_size=count, workers=1
        )
        list(loader)
        threading.setprofile(lambda *_: events.append(1))
        sys.setprofile(lambda *_: events.append(1))
        try:
            list(loader)
        finally:
            sys.setprofile(None)
            threading.setprofile(None)
        return len(events)

    Image.fromarray(scene(16, 16)).save(tmp_path / "1.jpg")
    assert calls(2000) - calls(1000) < 500


@pytest.mark.parametrize("kind", ["BILINEAR", "BICUBIC"])
def test_a_recipes_crop_of_real_photographs_is_close_to_pillows(real_data, kind):
    paths = sorted((real_data / "imagenet-sample").glob("*/*"))[::16]
    crop = transforms.RandomResizedCrop(224, interpolation=transforms.InterpolationMode[kind])
    loader = open_loader(open_files(paths), recipe=crop, batch_size=len(paths), shuffle=False, fields=["crop"])
    ((images, _, fields),), scores = loader, []
    for path, image, (left, top, width, height, _) in zip(paths, images, fields["crop"].tolist(), strict=True):
        whole = Image.open(path).convert("RGB")
        expected = whole.crop((left, top, left + width, top + height)).resize((224, 224), Image.Resampling[kind])
        scores.append(psnr(image.permute(1, 2, 0).contiguous().numpy(), np.asarray(expected)))
    assert np.median(scores) > 45
