import io
import random
import struct
import zlib

import numpy as np
import pytest
from jpegs import scene, through_rows
from PIL import Image, PngImagePlugin

from feedbench.loading.pixels.kernel import binding
from feedbench.loading.pixels.kernel.probing import probe_files
from feedbench.loading.pixels.operations import Output, place
from feedbench.loading.pixels.spans import spans_of_paths

pytestmark = pytest.mark.skipif(bool(binding.missing_kernel()), reason=binding.missing_kernel())


def chunk(kind, content):
    return len(content).to_bytes(4) + kind + content + zlib.crc32(kind + content).to_bytes(4)


def noise_file(chance, width, height, channels):
    """Every row has a filter of its own, and the data comes in two chunks."""
    data = zlib.compress(
        b"".join(bytes([chance.randrange(5)]) + chance.randbytes(width * channels) for _ in range(height))
    )
    head, cut = struct.pack(">IIBB3x", width, height, 8, channels - 1), chance.randrange(len(data))
    chunks = (b"IHDR", head), (b"tEXt", b"Title\0x"), (b"IDAT", data[:cut]), (b"IDAT", data[cut:]), (b"IEND", b"")
    return b"\x89PNG\r\n\x1a\n" + b"".join(chunk(*each) for each in chunks)


def decoded(content, width, height):
    row = place([0, 0, width, height], (height, width))
    return through_rows(content, (binding.PNG, width, height, 1), [row], [Output((height, width))])[0]


def probed(folder, content):
    (file := folder / "a.png").write_bytes(content)
    return probe_files(spans_of_paths([file]))[["format", "width", "height"]][0].tolist()


def test_every_filter_gives_pillows_pixels(tmp_path):
    chance = random.Random(0)
    for _ in range(60):
        sides = chance.randint(1, 70), chance.randint(1, 70)
        content = noise_file(chance, *sides, chance.choice([1, 3]))
        assert probed(tmp_path, content) == (binding.PNG, *sides)
        assert np.array_equal(decoded(content, *sides), Image.open(io.BytesIO(content)).convert("RGB"))


def test_any_changed_bit_or_lost_end_is_refused_or_harmless():
    content = noise_file(random.Random(0), 5, 4, 3)
    expected, refused = decoded(content, 5, 4), 0
    flipped = [content[:at] + bytes([content[at] ^ 16]) + content[at + 1 :] for at in range(len(content))]
    for spoilt in flipped + [content[:at] for at in range(1, len(content))]:
        try:
            assert np.array_equal(decoded(spoilt, 5, 4), expected)
        except ValueError:
            refused += 1
    # Only three chunks' checksums go unread, and a few bits that deflate leaves unused.
    assert refused >= 2 * len(content) - 16


def test_what_the_audit_would_correct_is_left_to_python(tmp_path):
    def saved(mode, **options):
        Image.fromarray(scene(9, 9)[..., 0]).convert(mode).save(file := io.BytesIO(), "PNG", **options)
        return file.getvalue()

    (text := PngImagePlugin.PngInfo()).add_itxt("XML:com.adobe.xmp", 'tiff:Orientation="6"')
    late = saved("L")[:-12] + chunk(b"eXIf", Image.Exif().tobytes()[6:]) + chunk(b"IEND", b"")
    files = [*map(saved, ("RGBA", "LA", "P", "1", "I;16")), saved("L", transparency=3), saved("L", pnginfo=text), late]
    assert [probed(tmp_path, content)[0] for content in (*files, saved("L"))] == [-1] * len(files) + [binding.PNG]
