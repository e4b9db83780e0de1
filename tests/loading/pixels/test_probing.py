import errno
import io
import os
import random

import numpy as np
import pytest
from jpegs import scene
from PIL import Image, ImageOps

from feedbench.loading.pixels.kernel import binding
from feedbench.loading.pixels.kernel.probing import probe_files
from feedbench.loading.pixels.spans import spans_of_paths

pytestmark = pytest.mark.skipif(bool(binding.missing_kernel()), reason=binding.missing_kernel())


def picture(mode="RGB", form="JPEG", orientation=None, order="<", **options):
    exif = Image.Exif()
    exif.endian = order
    exif.update({0x010F: "A maker with a long name " * 300} | ({0x0112: orientation} if orientation else {}))
    Image.fromarray(scene(30, 20)).convert(mode).save(file := io.BytesIO(), form, exif=exif, **options)
    return file.getvalue()


def probed(folder, contents, **options):
    paths = [folder / f"{number}.jpg" for number in range(len(contents))]
    for path, content in zip(paths, contents, strict=True):
        path.write_bytes(content)
    return probe_files(spans_of_paths(paths), **options)


def test_sizes_are_upright_in_every_orientation(tmp_path):
    contents = [picture(orientation=turn, order=order) for turn in range(9) for order in "<>"]
    contents += [picture("L"), picture(progressive=True), picture().replace(b"\xff\xdb", b"\0\0\xff\xdb", 1)]
    for content, found in zip(contents, probed(tmp_path, contents), strict=True):
        image = Image.open(io.BytesIO(content))
        assert (found["format"], found["orientation"]) == (binding.JPEG, image.getexif().get(0x0112, 1))
        assert (found["width"], found["height"]) == ImageOps.exif_transpose(image).size


def test_what_needs_a_correction_or_is_no_jpeg_is_left_to_python(tmp_path):
    xmp = b"http://ns.adobe.com/xap/1.0/\0<tiff:Orientation>6</tiff:Orientation>"
    turned = picture().replace(b"\xff\xdb", b"\xff\xe1" + (2 + len(xmp)).to_bytes(2) + xmp + b"\xff\xdb", 1)
    found = probed(tmp_path, [picture("CMYK"), picture("RGBA", "PNG"), b"", picture()[:100], turned])
    assert found["format"].tolist() == [-1] * 5
    assert not found["error"].any()


@pytest.mark.filterwarnings("ignore")
def test_a_damaged_exif_segment_gives_pillows_orientation_or_none(tmp_path):
    chance, content, contents = random.Random(0), picture(orientation=6), []
    for _ in range(400):
        spoilt = bytearray(content)
        spoilt[content.index(b"Exif") + chance.randrange(44)] = chance.choice([0, 1, 3, 4, chance.randrange(256)])
        contents.append(bytes(spoilt))
    found = probed(tmp_path, contents)
    for number in np.flatnonzero(found["format"] >= 0):
        expected = Image.open(io.BytesIO(contents[number])).getexif().get(0x0112)
        assert found["orientation"][number] == (expected if expected in range(1, 9) else 1)
    assert (found["format"] >= 0).sum() > 50


@pytest.mark.parametrize("headers", [False, True])
def test_facts_are_the_systems_and_nothing_blocks(tmp_path, headers):
    (file := tmp_path / "é.jpg").write_bytes(picture())
    os.mkfifo(tmp_path / "pipe")
    found = probe_files(spans_of_paths([file, tmp_path / "absent", tmp_path, tmp_path / "pipe"]), headers)
    assert found["error"].tolist() == [0, errno.ENOENT, errno.EISDIR, errno.EINVAL]
    facts = file.stat()
    assert found[0].tolist()[:4] == (facts.st_size, facts.st_mtime_ns, facts.st_ctime_ns, facts.st_ino)
    assert len(probe_files(spans_of_paths([]), headers)) == 0
