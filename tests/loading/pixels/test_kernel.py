import io
import os
import subprocess
import sys
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
import torch
from hypothesis import Phase, assume, given, settings
from hypothesis import strategies as st
from jpegs import SAMPLINGS, boxes_of, jpeg_of, placements, scene, through_kernel, through_rows
from PIL import Image, ImageOps
from torchvision import transforms

from feedbench.loading.pixels.decoding import decode_picture
from feedbench.loading.pixels.kernel import binding, build
from feedbench.loading.pixels.kernel.binding import JPEG, RAW, YUV
from feedbench.loading.pixels.libraries import run_row
from feedbench.loading.pixels.normalising import value_table
from feedbench.loading.pixels.operations import Filter, Op, Output, Padding, block, place
from feedbench.loading.pixels.render import allowed_shrink, render_pixels
from feedbench.loading.pixels.yuv import to_yuv
from feedbench.loading.recipes.views import INTERPOLATIONS, View
from feedbench.preparing.encoding.codec import psnr
from feedbench.preparing.encoding.tiling import SIGNATURE, tiled

pytestmark = pytest.mark.skipif(bool(binding.missing_kernel()), reason=binding.missing_kernel())
seeded = settings(max_examples=250, derandomize=True, deadline=None, database=None, phases=[Phase.generate])


def opened(content):
    return Image.open(io.BytesIO(content)).convert("RGB")


def pillows(image, view, box):
    left, top, width, height, flip = box
    kind = Image.Resampling[view.interpolation.replace("auto", "bilinear").upper()]
    edges = left, top, min(left + width, image.width), min(top + height, image.height)
    made = (
        image.crop(edges).resize(view.size[::-1], kind)
        if view.pipeline == "train"
        else image.resize(view.size[::-1], kind, edges)
    )
    return np.ascontiguousarray(np.asarray(made)[:, :: -1 if flip else 1])


@st.composite
def cases(draw, most, interpolations=INTERPOLATIONS):
    sides = st.integers(1, 3) | st.integers(1, most) | st.integers(most // 2, most)
    width, height = draw(sides), draw(sides)
    size = draw(st.tuples(*[st.integers(1, 12) | st.integers(24, 100)] * 2))
    view = View(
        size, draw(st.sampled_from(["train", "eval", "resize"])), interpolation=draw(st.sampled_from(interpolations))
    )
    box = boxes_of(view, width, height, seed=draw(st.integers(0, 999)))[0]
    return width, height, view, box.tolist()


def on_both_paths(content, form, width, height, view, box):
    (fast,) = through_kernel(content, form, width, height, [view], [box])
    with mock.patch.dict(os.environ, FEEDBENCH_KERNEL="portable"):
        assert np.array_equal(fast, through_kernel(content, form, width, height, [view], [box])[0])
    return fast


@seeded
@given(cases(400))
def test_raw_noise_is_resized_as_pillow_does_to_within_rounding(case):
    width, height, view, box = case
    # Pillow resizes a very tall picture down first, and so clips at another point.
    assume(height <= 100 * width)
    pixels = np.random.default_rng(width).integers(0, 256, (height, width, 3), np.uint8)
    expected = pillows(Image.fromarray(pixels), view, box)
    assert np.abs(on_both_paths(pixels.tobytes(), RAW, *case).astype(int) - expected).max() <= 2


@seeded
@given(cases(90), st.sampled_from(SAMPLINGS))
def test_a_jpeg_of_any_sampling_matches_pillow_whether_tiled_or_not(case, sampling):
    width, height, view, box = case
    content = jpeg_of(scene(width, height), sampling)
    rearranged, expected = tiled(content), pillows(opened(content), view, box)
    assert opened(rearranged).tobytes() == opened(content).tobytes()
    assert len(rearranged) <= 1.1 * len(content)
    found = on_both_paths(content, JPEG, *case)
    assert np.array_equal(on_both_paths(rearranged, JPEG, *case), found)
    if view.interpolation != "auto":
        assert np.abs(found.astype(int) - expected).max() <= 2
    else:
        # Planes are resized straight from their own grid, which shows most where a few pixels make the whole crop.
        assert psnr(found, expected) > (32 if min(*box[2:4], *view.size) >= 12 else 20)


@seeded
@given(cases(200, ["auto", "bicubic"]))
def test_yuv_planes_match_pillow(case):
    width, height, view, box = case
    pixels = scene(width, height)
    assert psnr(on_both_paths(to_yuv(pixels), YUV, *case), pillows(Image.fromarray(pixels), view, box)) > 35


@pytest.mark.parametrize("saving", [{}, {"progressive": True}, {"keep_rgb": True}, {"restart_marker_blocks": 3}])
@pytest.mark.parametrize("sides", [(500, 375), (333, 500), (1300, 1000)])
def test_eval_gives_torchvisions_pixels_with_and_without_the_kernel(sides, saving):
    Image.fromarray(scene(*sides)).save(file := io.BytesIO(), "JPEG", quality=92, **saving)
    content, view = tiled(file.getvalue()), View(pipeline="eval")
    expected = np.asarray(transforms.CenterCrop(224)(transforms.Resize(256)(opened(file.getvalue()))))
    box = boxes_of(view, *sides)[0].tolist()
    assert psnr(through_kernel(content, JPEG, *sides, [view], [box])[0], expected) > 44
    (row,), plain = placements(view, np.array([box])), np.empty_like(expected)
    shrunk = decode_picture(np.frombuffer(content, np.uint8), b"jpg", *sides, allowed_shrink(row))
    run_row(shrunk, row, Output(view.size), plain, allowed_shrink(row))
    assert psnr(plain, expected) > 44


@pytest.mark.parametrize("orientation", range(1, 9))
def test_a_picture_is_turned_as_pillow_turns_it_before_it_is_placed(orientation):
    content, chance = tiled(jpeg_of(scene(93, 61), "22,11,11")), np.random.default_rng(orientation)
    (image := opened(content)).getexif()[0x112] = orientation
    pixels, sides = np.asarray(ImageOps.exif_transpose(image)), ImageOps.exif_transpose(image).size
    assert np.array_equal(decode_picture(np.frombuffer(content, np.uint8), b"jpg", *sides, 1, orientation), pixels)
    for number in range(60):
        box, kind, exact = [*chance.integers(0, 20, 2), *chance.integers(20, 41, 2)], Filter(number % 5), number % 3
        to = [*chance.integers(-9, 9, 2), *(box[2:] if number % 4 else chance.integers(24, 70, 2))]
        options = {"flip_x": chance.integers(4), "flip_y": chance.integers(4), "padding": Padding(chance.integers(4))}
        row = place(box, (30, 36), to=to if number % 7 else None, filter=kind, exact=exact, **options)
        row, output = np.hstack([row, block(Op.INVERT, where=[number % 2])]), Output((30, 36))
        (found,) = through_rows(content, (JPEG, *sides, orientation), [row], [output])
        expected = render_pixels(pixels, row, output)
        most = 0 if "NEAREST" in kind.name else 2
        assert np.abs(found.astype(int) - expected).max() <= most if exact else psnr(found, expected) > 38


@pytest.mark.parametrize("flip", [0, 1])
def test_a_crop_of_the_delivered_size_keeps_its_pixels(flip):
    pixels = scene(70, 50)
    (found,) = through_kernel(pixels.tobytes(), RAW, 70, 50, [View((41, 63))], [[7, 9, 63, 41, flip]])
    assert np.array_equal(found[:, :: -1 if flip else 1], pixels[9:, 7:])


def test_views_from_one_decoding_are_those_from_two():
    content, views = tiled(jpeg_of(scene(90, 70), "22,11,11")), [View(48), View((33, 20))]
    boxes = [[3, 5, 30, 31, 1], [50, 33, 39, 37, 0]]
    for view, box, found in zip(views, boxes, through_kernel(content, JPEG, 90, 70, views, boxes), strict=True):
        assert np.array_equal(found, through_kernel(content, JPEG, 90, 70, [view], [box])[0])


def test_only_the_tiles_under_the_crop_are_read():
    content = tiled(jpeg_of(scene(64, 64), "22,11,11"))
    assert SIGNATURE in content
    spoilt, case = content[:-200] + bytes(198) + content[-2:], (JPEG, 64, 64, [View(16)])
    top, bottom = [[0, 0, 64, 48, 0]], [[0, 48, 64, 16, 0]]
    assert np.array_equal(through_kernel(spoilt, *case, top), through_kernel(content, *case, top))
    with pytest.raises(ValueError, match="Corrupt JPEG"):
        through_kernel(spoilt, *case, bottom)


@pytest.mark.parametrize("flip", [0, 1])
@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16, torch.float64])
def test_normalised_values_are_torchvisions(dtype, flip):
    mean, std, pixels = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225), scene(40, 40)
    table = value_table(dtype, mean, std)
    (found,) = through_kernel(pixels.tobytes(), RAW, 40, 40, [View(40)], [[0, 0, 40, 40, flip]], table)
    expected = transforms.Normalize(mean, std)(transforms.ToTensor()(pixels[:, :: -1 if flip else 1].copy())).to(dtype)
    torch.testing.assert_close(torch.from_numpy(found).view(dtype).permute(2, 0, 1), expected, rtol=0, atol=1e-6)


def test_damaged_files_cause_no_stray_access_under_address_sanitizer(tmp_path, capfd):
    """FEEDBENCH_FUZZ=100000 makes it a long run. The JPEG decoder gets ten times as many files."""
    sanitizers = ("-fsanitize=address,undefined,float-cast-overflow", "-fno-sanitize-recover=all", "-O1", "-g")
    fuzzer = f"-I{build.FOLDER}", str(Path(__file__).with_name("fuzz_decoder.c"))
    build.compile_to(tmp_path / "kernel.so", "-shared", "-fPIC", *sanitizers, *fuzzer)
    assert "warning" not in capfd.readouterr().err
    runtime = subprocess.check_output([*build.compiler(), "-print-file-name=libasan.so"], text=True).strip()
    tests, rounds = Path(__file__).parents[2], os.environ.get("FEEDBENCH_FUZZ", "2000")
    options = {"LD_PRELOAD": runtime, "ASAN_OPTIONS": "detect_leaks=0", "PYTHONMALLOC": "malloc"}
    options["PYTHONPATH"] = os.pathsep.join([str(tests), *sys.path])
    command = [sys.executable, Path(__file__).with_name("fuzz.py"), tmp_path / "kernel.so", rounds, f"{rounds}0"]
    done = subprocess.run(command, env=os.environ | options, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr[-4000:]
    delivered, refused, decoded, declined = map(int, done.stdout.split())
    assert min(delivered, refused, decoded / 10, declined / 10) > int(rounds) / 10
