"""Each operation against the library that it comes from, on the same bytes."""

import numpy as np
import pytest
import torch
from jpegs import scene
from PIL import Image, ImageFilter
from torchvision.transforms import InterpolationMode
from torchvision.transforms.v2 import functional as v2
from torchvision.transforms.v2.functional._geometry import _get_inverse_affine_matrix

from feedbench.loading.pixels.normalising import erase, value_table
from feedbench.loading.pixels.operations import FLIP_FIRST, Filter, Op, Output, Padding, block, place


def pictures(count=40, least=1):
    """Noise, smooth scenes, few values and grey ones, each with a generator of its own."""
    for seed in range(count):
        chance = np.random.default_rng(seed)
        width, height = (int(chance.integers(least, chance.choice([least + 4, 40, 100]))) for _ in "xy")
        noise = chance.integers(0, 256, (height, width, 3), np.uint8)
        kinds = [noise, scene(width, height, seed), noise // 100 * 60 + 7, noise[..., 0], noise // 255 + 90]
        yield chance, np.ascontiguousarray(kinds[seed % len(kinds)])


def whole(pixels):
    return place((0, 0, *pixels.shape[1::-1]), pixels.shape[:2])


def image_of(pixels):
    return Image.fromarray(pixels).convert("RGB")


def tensor_of(pixels):
    return v2.pil_to_tensor(image_of(pixels))


def array_of(picture):
    return picture.permute(1, 2, 0).numpy() if isinstance(picture, torch.Tensor) else np.asarray(picture)


def errors(made, expected):
    assert all(each.shape == array_of(expected).shape for each in made)
    return np.abs(np.array(made, int) - array_of(expected))


def factor(chance):
    return [chance.choice([0, 1, chance.uniform(0, 2), chance.uniform(0, 2), chance.uniform(0, 2)])]


def add_below(image, added, threshold):
    values = np.asarray(image).astype(int)
    return Image.fromarray(np.where(values < threshold, np.minimum(values + added, 255), values).astype(np.uint8))


def painted(image, left, top, width, height, *colour):
    (image := image.copy()).paste(tuple(colour), (left, top, left + width, top + height))
    return image


STEPS = {
    Op.BRIGHTNESS: (factor, v2.adjust_brightness),
    Op.CONTRAST: (factor, v2.adjust_contrast),
    Op.SATURATION: (factor, v2.adjust_saturation),
    Op.SHARPNESS: (factor, v2.adjust_sharpness),
    Op.GREY: (lambda chance: [], lambda picture: v2.rgb_to_grayscale(picture, 3)),
    Op.INVERT: (lambda chance: [], v2.invert),
    Op.POSTERIZE: (lambda chance: [int(chance.integers(9))], v2.posterize),
    Op.SOLARIZE: (lambda chance: [chance.choice([0, 128, 255, chance.uniform(0, 255)])], v2.solarize),
    Op.AUTOCONTRAST: (lambda chance: [], v2.autocontrast),
    Op.EQUALIZE: (lambda chance: [], v2.equalize),
    Op.CHANNELS: (lambda chance: chance.permutation(3).tolist(), lambda each, *order: v2.permute_channels(each, order)),
    Op.FLIP: (lambda chance: [1, 0], lambda picture, *_: v2.horizontal_flip(picture)),
}
ONLY_PILLOW = {
    Op.SOLARIZE_ADD: (lambda chance: chance.integers(0, 200, 2).tolist(), add_below),
    Op.FILL: (lambda chance: [*chance.integers(-9, 30, 2).tolist(), *chance.integers(1, 50, 5).tolist()], painted),
    Op.BOX_BLUR: (
        lambda chance: [float(chance.uniform(0, chance.choice([0.2, 2, 2, 9, 150])))],
        lambda image, sigma: image.filter(ImageFilter.GaussianBlur(sigma)),
    ),
}


@pytest.mark.parametrize("op", STEPS | ONLY_PILLOW, ids=lambda op: op.name)
def test_an_operation_gives_pillows_very_bytes(op, on_every_path):
    draw, reference = (STEPS | ONLY_PILLOW)[op]
    for chance, pixels in pictures():
        arguments = draw(chance)
        made = on_every_path(pixels, whole(pixels), block(op, *arguments))
        assert not errors(made, reference(image_of(pixels), *arguments)).any(), (pixels.shape, arguments)


@pytest.mark.parametrize("op", STEPS, ids=lambda op: op.name)
def test_an_operation_is_within_a_level_of_torchvisions_on_a_tensor(op, on_every_path):
    draw, reference = STEPS[op]
    for chance, pixels in pictures(15):
        arguments = draw(chance)
        made = on_every_path(pixels, whole(pixels), block(op, *arguments))
        assert errors(made, reference(tensor_of(pixels), *arguments)).max() <= 1, (pixels.shape, arguments)


def test_operations_in_any_order_give_what_pillow_gives_one_by_one(on_every_path):
    steps = STEPS | ONLY_PILLOW
    for chance, pixels in pictures(100):
        expected, blocks = image_of(pixels), [whole(pixels)]
        for op in map(Op, chance.choice(list(steps), 5)):
            arguments = steps[op][0](chance)
            expected = steps[op][1](expected, *arguments)
            blocks += [np.zeros((1, chance.integers(3))), block(op, *arguments), block(Op.INVERT, where=[False])]
        assert not errors(on_every_path(pixels, *blocks), expected).any()


@pytest.mark.parametrize(("op", "kind"), [(Op.HUE, image_of), (Op.TORCH_HUE, tensor_of)])
def test_a_turned_hue_is_within_a_level_and_nearly_always_the_same(op, kind, on_every_path):
    pixels = np.random.default_rng(0).integers(0, 256, (300, 300, 3), np.uint8)
    pixels[:100] = pixels[:100] // 51 * 51
    for shift in (-0.5, -0.13, 0, 0.002, 0.2, 0.5):
        found = errors(on_every_path(pixels, whole(pixels), block(op, shift)), v2.adjust_hue(kind(pixels), shift))
        assert found.max() <= 1
        assert found.mean() < 0.002


def test_a_gaussian_blur_is_within_a_level_of_torchvisions(on_every_path):
    for chance, pixels in pictures():
        taps = [2 * int(chance.integers(min(side, 13))) + 1 for side in pixels.shape[1::-1]]
        sigmas = chance.uniform(0.1, chance.choice([2, 8]), 2).tolist()
        made = on_every_path(pixels, whole(pixels), block(Op.GAUSSIAN_BLUR, *taps, *sigmas))
        assert errors(made, v2.gaussian_blur(image_of(pixels), taps, sigmas)).max() <= 1


def motion(chance):
    angle, shift, scale, shear = chance.uniform(-180, 180), chance.uniform(-9, 9, 2), chance.uniform(0.3, 3), 0
    return [
        (angle, shift, scale, chance.uniform(-45, 45, 2)),
        (angle, [0, 0], 1, [0, 0]),
        (0, np.rint(shift), 1, [0, 0]),
        (0, shift, scale, [0, 0]),
        (0, [0, 0], 1, [angle / 4, shear]),
        (0, [0, 0], 1, [shear, angle / 4]),
    ][chance.integers(6)]


@pytest.mark.parametrize("kind", [each for each in Filter if each != Filter.LANCZOS], ids=lambda kind: kind.name)
def test_a_warp_is_within_a_level_of_its_librarys(kind, on_every_path):
    torchs, found = kind.name.startswith("TORCH"), []
    for chance, pixels in [*pictures(100), (np.random.default_rng(0), scene(700, 30))]:
        (height, width), (angle, shift, scale, shear) = pixels.shape[:2], motion(chance)
        fill = [None, [0, 0, 0], chance.integers(0, 256, 3).tolist()][chance.integers(3)]
        moves = float(angle), list(map(float, shift)), float(scale), list(map(float, shear))
        picture = tensor_of(pixels) if torchs else image_of(pixels)
        expected = v2.affine(picture, *moves, InterpolationMode[kind.name.removeprefix("TORCH_")], fill)
        matrix = _get_inverse_affine_matrix([width / 2, height / 2], *moves)
        warp = block(Op.AFFINE, *matrix, width, height, kind, *(fill or [-1] * 3), 0)
        found.append(errors(on_every_path(pixels, whole(pixels), warp), expected).ravel())
    found = np.concatenate(found)
    if kind == Filter.TORCH_NEAREST:
        # torch works in single precision, and so now and then takes the other of two pixels that are equally near.
        assert (found > 0).mean() < 1e-4
    else:
        assert found.max() <= (kind != Filter.NEAREST)
        assert found.mean() < 0.02


def test_a_warp_may_make_a_larger_canvas(on_every_path):
    pixels, matrix = scene(30, 20), (0.8, 0.6, -14, -0.6, 0.8, 6)
    expected = image_of(pixels).transform((45, 41), Image.Transform.AFFINE, matrix, fillcolor=(1, 2, 3))
    made = on_every_path(pixels, whole(pixels), block(Op.AFFINE, *matrix, 45, 41, Filter.NEAREST, 1, 2, 3, 0))
    assert not errors(made, expected).any()


@pytest.mark.parametrize("later", [False, True])
@pytest.mark.parametrize("kind", list(Filter)[:5], ids=lambda kind: kind.name)
def test_a_placement_is_a_crop_a_resize_flips_padding_and_another_crop(kind, later, on_every_path):
    for chance, pixels in pictures(120):
        start = chance.integers(0, pixels.shape[1::-1])
        box = [*start.tolist(), *chance.integers(1, np.subtract(pixels.shape[1::-1], start) + 1).tolist()]
        size = box[2:] if chance.random() < 0.3 else chance.integers(1, 70, 2).tolist()
        flips, padding, fill = chance.integers(0, 4, 2), Padding(chance.integers(4)), chance.integers(0, 256, 3)
        canvas, to = (
            (size, [0, 0]) if chance.random() < 0.2 else (chance.integers(1, 50, 2), chance.integers(-30, 20, 2))
        )

        def flipped(values, bit, flips=flips):
            return values[:: -1 if flips[1] & bit else 1, :: -1 if flips[0] & bit else 1].copy()

        cut = flipped(np.asarray(image_of(pixels))[box[1] :, box[0] :][: box[3], : box[2]], FLIP_FIRST)
        if kind == Filter.TORCH_NEAREST:
            resized = v2.resize(tensor_of(cut), size[::-1], InterpolationMode.NEAREST)
        else:
            resized = image_of(cut).resize(size, Image.Resampling[kind.name])
        planes = [
            np.pad(plane, 99, padding.name.lower(), **({} if padding else {"constant_values": value}))
            for plane, value in zip(np.moveaxis(flipped(array_of(resized), 1), -1, 0), fill, strict=True)
        ]
        expected = np.dstack(planes)[99 - to[1] :, 99 - to[0] :][: canvas[1], : canvas[0]]
        options = {"flip_x": flips[0], "flip_y": flips[1], "filter": kind, "padding": padding, "fill": fill}
        blocks = [whole(pixels)] * later + [place(box, canvas[::-1], to=[*to, *size], **options)]
        most = 0 if "NEAREST" in kind.name or size == box[2:] else 2
        assert errors(on_every_path(pixels, *blocks), expected).max() <= most, (pixels.shape, blocks[-1])


@pytest.mark.parametrize("planar", [False, True])
@pytest.mark.parametrize("channels", [1, 3])
@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16, torch.float64])
def test_values_are_normalised_and_then_erased_in_any_layout(dtype, channels, planar, on_every_path):
    pixels, mean, std = scene(45, 38), [0.485, 0.456, 0.406][:channels], [0.229, 0.224, 0.225][:channels]
    pixels[12:28, 29:] = np.arange(256).reshape(16, 16, 1)
    table, colour = value_table(dtype, mean, std, channels), [-1.2345, 3e-6, 70000]
    blocks = whole(pixels), block(Op.ERASE, 3, 5, 20, 99, *colour), block(Op.NOISE, 20, -2, 9, 12, 2**32 - 1)
    plain = v2.pil_to_tensor(image_of(pixels).convert("RGB" if channels == 3 else "L"))
    expected = v2.normalize(plain.to(torch.promote_types(dtype, torch.float32)) / 255, mean, std).to(dtype)
    on_device = erase(expected[None].clone(), np.hstack(blocks))[0]
    expected[:, 5:, 3:23] = torch.tensor(colour[:channels], dtype=torch.float64)[:, None, None]
    assert (on_device != expected)[:, :10, 20:29].all()
    expected[:, :10, 20:29] = on_device[:, :10, 20:29]
    assert torch.equal(on_device, expected)
    for made in on_every_path(pixels, *blocks, output=Output((38, 45), channels, table, planar)):
        assert torch.equal(torch.from_numpy(made if planar else made.transpose(2, 0, 1)).view(dtype), expected)
    for made in on_every_path(pixels, *blocks, output=Output((38, 45), channels, planar=planar)):
        assert np.array_equal(made if planar else made.transpose(2, 0, 1), plain)


def test_noise_is_standard_normal_and_each_sample_is_erased_by_its_own_row():
    chosen = np.array([True, False, True])
    rows = np.hstack(
        [place([[0, 0, 22, 21]] * 3, (99, 99)), block(Op.NOISE, 0, 0, 99, 99, [5, 6, 77777], where=chosen)]
    )
    first, untouched, last = erase(torch.zeros(3, 3, 99, 99), rows).reshape(3, -1).numpy()
    assert not untouched.any()
    assert abs(np.corrcoef(first, last)[0, 1]) < 0.02
    assert np.allclose(np.percentile(first, [2.275, 15.87, 50, 84.13, 97.725]), [-2, -1, 0, 1, 2], atol=0.05)
