"""Our JPEG decoder, against libjpeg-turbo."""

import ctypes
import io
import mmap
import random

import numpy as np
import pytest
from jpegs import SAMPLINGS, jpeg_of, scene
from PIL import Image

from feedbench.loading.pixels.kernel import binding
from feedbench.loading.pixels.kernel.binding import JPEG, Request, region_samples
from feedbench.loading.pixels.kernel.jobs import make_job
from feedbench.loading.pixels.operations import Output, place
from feedbench.loading.pixels.spans import Spans, concatenate, slot_bytes, spans_of, spans_of_paths
from feedbench.preparing.encoding.tiling import SIGNATURE, tiled

pytestmark = pytest.mark.skipif(bool(binding.missing_kernel()), reason=binding.missing_kernel())


def saved(pixels, **options):
    Image.fromarray(pixels).save(file := io.BytesIO(), "JPEG", **options)
    return file.getvalue()


def decoded(
    content, region=None, shrink=1, as_planes=True, by_libjpeg=False, portable=False, thorough=False, slot=None
):
    sides = Image.open(io.BytesIO(content)).size
    request = Request(content, len(content), *sides, *(region or (0, 0, *sides)), shrink, as_planes, portable, thorough)
    if slot is not None:
        request.slot, request.slot_bytes = slot.ctypes.data, slot.size
    return region_samples(binding.load_kernel(), request, by_libjpeg)


def some_region(chance, width, height):
    (left, right), (top, bottom) = (sorted(chance.sample(range(side + 1), 2)) for side in (width, height))
    return left, top, right, bottom


def some_file(chance):
    width, height = (chance.choice([chance.randint(1, 20), chance.randint(20, 130)]) for _ in range(2))
    noise = np.frombuffer(chance.randbytes(3 * width * height), np.uint8).reshape(height, width, 3)
    if chance.random() < 0.25:
        content = jpeg_of(scene(min(width, 70), min(height, 70)), chance.choice(SAMPLINGS))
    else:
        pixels = chance.choice([scene(width, height), noise, noise // 128 * 255, np.zeros_like(noise)])
        steps = [[chance.randint(1, 400) for _ in range(64)] for _ in range(3)]
        content = saved(
            pixels[..., 0] if chance.random() < 0.15 else pixels,
            **chance.choice([{"quality": chance.randint(1, 100)}, {"quality": 100}, {"qtables": steps}]),
            subsampling=chance.randrange(3),
            # Pillow's buffer for optimal tables is too small for noise.
            optimize=chance.random() < 0.5 and width * height < 9000,
            restart_marker_blocks=chance.choice([0, 0, 1, chance.randint(2, 40)]),
        )
    return tiled(content) if chance.random() < 0.25 else content


def agree(content, chance, capacity):
    """On regions at each scale and in RGB, with no slot, an empty one and a filled one."""
    image = Image.open(io.BytesIO(content))
    for shrink, as_planes in ((1, True), (2, True), (4, True), (8, True), (1, False)):
        region = some_region(chance, *image.size)
        expected = (
            decoded(content, region, shrink, by_libjpeg=True) if as_planes else np.asarray(image.crop(region)).tobytes()
        )
        assert expected
        for portable in (False, True):
            slot = np.zeros(capacity, np.uint8)
            for given in (None, slot, slot):
                assert decoded(content, region, shrink, as_planes, portable=portable, slot=given) == expected


@pytest.mark.parametrize("seed", range(4))
def test_any_baseline_file_gives_libjpegs_planes_and_pillows_pixels(seed):
    chance = random.Random(seed)
    for _ in range(100):
        agree(some_file(chance), chance, chance.choice([0, 8, 23, 100, 5000]))


def test_real_pictures_give_libjpegs_planes_and_pillows_pixels(real_data):
    chance, taken = random.Random(0), 0
    for folder in ("imagenet-sample", "odd-sampling", "blood-cells"):
        for file in sorted((real_data / folder).rglob("*.[jJ][pP]*[gG]")):
            content = file.read_bytes()
            image, slot = Image.open(file), np.zeros(slot_bytes(len(content)), np.uint8)
            if not image.info.get("progressive"):
                assert decoded(content, as_planes=False, slot=slot) == image.tobytes(), file
                case = some_region(chance, *image.size), chance.choice([1, 2, 4, 8])
                found = decoded(content, *case, portable=taken % 2, slot=slot)
                assert found == decoded(content, *case, by_libjpeg=True), file
                taken += 1
    assert taken > 250


@pytest.mark.parametrize("options", [{"progressive": True}, {"keep_rgb": True}])
def test_other_kinds_are_left_to_libjpeg(options):
    content = saved(scene(30, 20), **options)
    assert decoded(content) is None
    assert decoded(content, as_planes=False, by_libjpeg=True) == Image.open(io.BytesIO(content)).tobytes()


def test_a_slot_is_filled_once_and_within_its_capacity():
    content = saved(scene(200, 150), quality=95)
    capacity = int(slot_bytes(len(content)))
    assert 0.03 * len(content) < capacity <= 0.04 * len(content)
    memory = np.full(capacity + 18, 7, np.uint8)
    decoded(content, (0, 0, 5, 5), slot=memory[9:-9])
    assert (memory[9:-9] != 7).mean() > 0.5
    assert set(memory[:9]) == set(memory[-9:]) == {7}
    # A write to memory that may only be read would end the process.
    with mmap.mmap(-1, mmap.PAGESIZE) as page:
        slot = np.frombuffer(page, np.uint8)[:capacity]
        slot[:] = memory[9:-9]
        assert not ctypes.CDLL(None).mprotect(ctypes.c_void_p(slot.ctypes.data), mmap.PAGESIZE, mmap.PROT_READ)
        assert decoded(content, slot=slot) == decoded(content, by_libjpeg=True)
        del slot


def test_a_torn_stale_or_foreign_slot_gives_the_right_picture_and_is_mended():
    content, other = (saved(scene(64, 64, seed), subsampling=0) for seed in range(2))
    region, right, foreign = (30, 30, 60, 60), np.zeros(64, np.uint8), np.zeros(64, np.uint8)
    expected = decoded(content, region, slot=right)
    decoded(other, slot=foreign)
    torn = [np.concatenate([right[:at], np.zeros(64 - at, np.uint8)]) for at in range(64)]
    flipped = [right ^ (np.arange(64) == at).astype(np.uint8) << bit for at in range(64) for bit in (0, 7)]
    for slot in (foreign, *torn, *flipped):
        assert decoded(content, region, slot=slot) == expected
        assert np.array_equal(slot, right)


def rendered(spans, sides, box):
    count, output = len(spans.addresses), Output((8, 8))
    rows = place(np.tile(np.array(box, float), (count, 1)), output.size)
    job = make_job(
        spans, np.tile([JPEG, *sides, 1], (count, 1)), [rows], [output], [np.empty(output.shape(count), "u1")]
    )
    binding.load_kernel().run_job(job)
    if job.message:
        raise ValueError(job.message.decode())
    return job.arrays[-1][0]


def in_place(content, capacity=0):
    slot, spans = np.zeros(capacity, np.uint8), spans_of([np.frombuffer(content, np.uint8)])
    return Spans(spans.addresses, spans.lengths, (content, slot), slots=np.array([[slot.ctypes.data, capacity]]))


@pytest.mark.parametrize("capacity", [0, 400])
@pytest.mark.parametrize("options", [{}, {"restart_marker_rows": 1}, {"progressive": True}, {"keep_rgb": True}])
def test_with_a_slot_damage_below_the_crop_is_an_error(options, capacity):
    content = saved(scene(160, 160), quality=95, **options)
    at = len(content) * 3 // 4
    extra = random.Random(0).randbytes(200).replace(b"\xff", b"\x80")
    for spoilt in (content[:at], content[:at] + content[at + 512 :], content[:-2] + extra + content[-2:]):
        with pytest.raises(ValueError, match=r"Corrupt JPEG|Premature end"):
            rendered(in_place(spoilt, capacity), (160, 160), [0, 0, 16, 16])


@pytest.mark.parametrize("padding", [b"\x91\x02", bytes(300), b"Made with a camera", b"\xff\xff"])
@pytest.mark.parametrize("options", [{}, {"restart_marker_rows": 1}, {"progressive": True}, {"keep_rgb": True}])
def test_stray_bytes_between_segments_and_padding_are_harmless(options, padding):
    content = saved(scene(48, 48), **options)
    expected = rendered(in_place(content), (48, 48), [0, 0, 48, 48])
    for marker in (b"\xff\xdb", b"\xff\xda", b"\xff\xd1", b"\xff\xd9"):
        padded = content.replace(marker, padding + marker, 1)
        assert np.array_equal(rendered(in_place(padded, 80), (48, 48), [0, 0, 48, 48]), expected)
        assert options.keys() - {"restart_marker_rows"} or decoded(padded) == decoded(content)


def test_a_damaged_index_of_tiles_is_done_without():
    content = tiled(saved(scene(64, 64), quality=98))
    start, region = content.index(SIGNATURE) + len(SIGNATURE), (20, 20, 40, 40)
    entries = np.frombuffer(content, ">u4", 5, start)
    changes = [np.eye(5, dtype="u4")[row] << bit for row in range(5) for bit in range(32)]
    # These keep the sum, which is checked first.
    changes += [np.array(each).astype("u4") for each in ([2, -2, 0, 0, 0], [0, 0, 9, 0, -9], [2**31, 0, 2**31, 0, 0])]
    for change in changes:
        spoilt = content[:start] + (entries + change).astype(">u4").tobytes() + content[start + 20 :]
        assert decoded(spoilt, region) == decoded(content, region, by_libjpeg=True)


def test_one_job_reads_files_and_memory_in_any_order(tmp_path):
    contents = [saved(scene(40, 40, seed)) for seed in range(3)]
    (tmp_path / "one.jpg").write_bytes(contents[0])
    parts = [spans_of_paths([tmp_path / "one.jpg"]), spans_of([np.frombuffer(contents[1], np.uint8)])]
    parts.append(in_place(contents[2], 40))
    found = rendered(concatenate(parts)[np.array([2, 0, 1])], (40, 40), [0, 0, 40, 40])
    assert np.array_equal(found, [rendered(parts[each], (40, 40), [0, 0, 40, 40])[0] for each in (2, 0, 1)])


@pytest.mark.parametrize("capacity", [0, 400])
def test_a_zeroed_sector_is_an_error_unless_it_follows_the_picture(capacity):
    content = saved(scene(160, 160), quality=95)
    for at in range(2000, len(content) - 600, 499):
        with pytest.raises(ValueError, match="zeroed"):
            rendered(
                in_place(content[:at] + bytes(512) + b"1" + content[at + 513 :], capacity), (160, 160), [0, 0, 9, 9]
            )
    assert decoded(content + bytes(999) + b"more", thorough=True) == decoded(content, by_libjpeg=True)


def test_flat_blocks_may_be_coded_as_zeros():
    pixels = np.pad(scene(16, 16), ((400, 0), (400, 0), (0, 0)))
    content = saved(pixels, optimize=True)
    assert bytes(256) in content
    assert decoded(content, as_planes=False, thorough=True) == Image.open(io.BytesIO(content)).tobytes()
