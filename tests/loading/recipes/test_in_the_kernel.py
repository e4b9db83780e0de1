"""What a translated recipe costs in Python, and what the kernel's short cuts cost its pictures."""

import numpy as np
import pytest
from PIL import Image
from torchvision import transforms

from feedbench import open_files, open_loader
from feedbench.loading.pixels.kernel.binding import missing_kernel
from feedbench.preparing.encoding.codec import psnr

pytestmark = pytest.mark.skipif(bool(missing_kernel()), reason=missing_kernel())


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
    print(f"median {np.median(scores):.1f} dB, least {min(scores):.1f}")
    assert np.median(scores) > 45
