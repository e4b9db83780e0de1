"""Masks and boxes against torchvision's, under the same steps."""

import numpy as np
import pytest
import torch
from jpegs import through_rows
from torchvision import tv_tensors
from torchvision.transforms.v2 import functional as v2
from torchvision.transforms.v2.functional._geometry import _get_inverse_affine_matrix

from feedbench.loading.pixels.boxes import move_boxes
from feedbench.loading.pixels.decoding import upright
from feedbench.loading.pixels.kernel import binding
from feedbench.loading.pixels.masks import SIGNATURE, decode_mask, encode_mask
from feedbench.loading.pixels.operations import FLIP_FIRST, Filter, Op, block, canvas_size, mask_output, place
from feedbench.loading.pixels.render import render_pixels

needs_kernel = pytest.mark.skipif(bool(binding.missing_kernel()), reason=binding.missing_kernel())


def some_mask(chance):
    """Patches, with some rows of noise, which are stored plainly."""
    (height, width), most = chance.integers(4, [60, chance.choice([60, 600])]), chance.choice([255, 65535])
    patches = chance.integers(0, most, (height // 7 + 1, width // 99 + 3))
    values = patches[np.arange(height) // 7][:, np.arange(width) * patches.shape[1] // width]
    values[::5] = chance.integers(0, most, values[::5].shape)
    return values.astype(np.uint8 if most == 255 else np.uint16)


def stored(values):
    return np.frombuffer(encode_mask(values), np.uint8)


def resized_crop(chance, height, width, fill):
    top, left = chance.integers(0, [height // 2 + 1, width // 2 + 1]).tolist()
    high, wide = chance.integers(1, [height - top + 1, width - left + 1]).tolist()
    size = chance.integers(8, 90, 2).tolist()
    row = place((left, top, wide, high), size, flip_x=1, filter=Filter.BICUBIC)
    return row, lambda each: v2.horizontal_flip(v2.resized_crop(each, top, left, high, wide, size))


def flip_resize_pad_and_crop(chance, height, width, fill):
    size, canvas, (top, left) = (chance.integers(*span, 2).tolist() for span in ((8, 200), (8, 50), (-9, 30)))
    row = place((0, 0, width, height), canvas, to=(-left, -top, *size[::-1]), flip_y=FLIP_FIRST, mask_fill=fill)

    def steps(each):
        return v2.crop(v2.pad(v2.resize(v2.vertical_flip(each), size), [99], fill), top + 99, left + 99, *canvas)

    return row, steps


def affine(chance, height, width, fill):
    moves = chance.uniform(-180, 180), chance.uniform(-5, 5, 2).tolist(), chance.uniform(0.6, 2), [chance.normal(), 9.0]
    matrix = _get_inverse_affine_matrix([width / 2, height / 2], *moves)
    row = block(Op.AFFINE, *matrix, width, height, Filter.BILINEAR, 1, 2, 3, fill)
    return row, lambda each: v2.affine(each, *moves, fill=fill)


def flip_and_colours(chance, height, width, fill):
    others = block(Op.INVERT), block(Op.BOX_BLUR, 2), block(Op.FILL, 0, 0, 5, 5, 1, 2, 3)
    return np.hstack([block(Op.FLIP, 1, 0), *others]), v2.horizontal_flip


def some_steps(chance, size, fill, kinds):
    blocks, steps = [], []
    for kind in chance.choice(kinds, chance.integers(1, 4)):
        row, step = kind(chance, *(canvas_size(np.hstack(blocks)[0]) if blocks else size), fill)
        if not blocks and row[0, 0] != Op.PLACE:
            blocks.append(place((0, 0, *size[::-1]), size))
        blocks.append(row)
        steps.append(step)
    return np.hstack(blocks), steps


KINDS = [resized_crop, flip_resize_pad_and_crop, flip_and_colours]


@pytest.mark.parametrize("warps", [False, True])
def test_a_mask_moves_as_torchvisions_does(warps, on_every_path):
    wrong = []
    for chance in map(np.random.default_rng, range(120)):
        values, fill = some_mask(chance), int(chance.choice([0, 255, 65535]))
        row, steps = some_steps(chance, values.shape, fill, KINDS + [affine] * warps)
        expected = tv_tensors.Mask(values.astype(np.int32))
        for step in steps:
            expected = step(expected)
        types = [np.uint16, np.int32, np.int64] + [np.uint8] * 5 * (values.itemsize == 1 and fill < 256)
        output = mask_output(canvas_size(row[0]), chance.choice(types))
        made = on_every_path(values, row, output=output)
        if not binding.missing_kernel():
            orientation = int(chance.integers(1, 9))
            turned = stored(upright(values, {6: 8, 8: 6}.get(orientation, orientation)))
            made += through_rows(turned, (binding.MASK, *values.shape[::-1], orientation), [row], [output])
        assert set(np.unique(made)) <= {fill, *np.unique(values)}
        wrong.append((np.array(made) != expected.numpy()).ravel())
    # torch warps in single precision, and so now and then takes the other of two pixels that are equally near.
    assert np.concatenate(wrong).mean() <= warps * 1e-4


def test_boxes_move_as_torchvisions_do_and_go_when_nothing_is_left():
    rows, boxes, expected = np.zeros((150, 200)), [], []
    for row, chance in zip(rows, map(np.random.default_rng, range(len(rows))), strict=True):
        (own,), steps = some_steps(chance, (70, 90), 0, [*KINDS, affine])
        row[: len(own)] = own
        boxes.append(np.sort(chance.uniform(0, [90, 70], (chance.integers(5), 2, 2)), axis=1).reshape(-1, 4))
        moved, alive = tv_tensors.BoundingBoxes(boxes[-1], format="XYXY", canvas_size=(70, 90)), True
        for step in steps if len(moved) else ():
            # Its resize can leave a box a rounding error beyond the canvas, for which it would be dropped.
            moved = v2.clamp_bounding_boxes(step(moved))
            alive &= (moved[:, 2:] > moved[:, :2]).all(dim=1)
        expected.append((moved.as_subclass(torch.Tensor), v2.sanitize_bounding_boxes(moved)[1] & alive))
    found, kept = move_boxes(rows, np.concatenate(boxes), np.repeat(range(len(rows)), list(map(len, boxes))))
    places, wanted = (torch.cat(each).numpy() for each in zip(*expected, strict=True))
    assert np.array_equal(kept, wanted)
    assert 0.2 < kept.mean() < 0.8
    assert np.allclose(found[kept], places[kept], atol=0.01)


def test_a_stored_mask_keeps_its_values_and_its_format():
    for chance in map(np.random.default_rng, range(30)):
        values = some_mask(chance)
        assert np.array_equal(decode_mask(stored(values)), values)
    header = SIGNATURE + bytes([4, 0, 0, 0, 2, 0, 0, 0, 2, 0, 0, 0, 6, 0, 0, 0, 14, 0, 0, 0])
    rows = bytes([3, 7, 0, 1, 1, 2]) + bytes([1, 0, 2, 0, 3, 0, 3, 0])
    assert encode_mask(np.array([[7, 7, 7, 513], [1, 2, 3, 3]])) == header + rows


@pytest.mark.parametrize("values", [[[-1]], [[65536]], [[0.5]], [[[1, 2, 3]]]])
def test_values_that_would_change_are_not_stored(values):
    with pytest.raises(ValueError, match="a mask"):
        encode_mask(np.array(values))


@pytest.mark.parametrize("kernel", ["", "off"])
def test_values_that_would_change_are_not_delivered(kernel, monkeypatch):
    monkeypatch.setenv("FEEDBENCH_KERNEL", kernel)
    for values, fill in ((np.full((2, 2), 300, np.uint16), 0), (np.zeros((2, 2), np.uint8), 256)):
        with pytest.raises(ValueError, match="fit in the mask's type"):
            render_pixels(values, place((0, 0, 2, 2), (3, 3), to=(0, 0, 2, 2), mask_fill=fill), mask_output((3, 3)))


@needs_kernel
def test_damage_to_a_masks_structure_is_noticed_with_and_without_the_kernel():
    content, row = stored(np.arange(18).reshape(6, 3).repeat(5, axis=1)), place((0, 0, 15, 6), (6, 15))
    spoilt = [content[:length] for length in range(len(content))]
    for at in [*range(20 + 4 * 6), *range(20 + 4 * 6, len(content), 2)]:
        spoilt.append(content.copy())
        spoilt[-1][at] ^= 4
    for each in spoilt:
        with pytest.raises(ValueError, match="its mask"):
            decode_mask(each)
        with pytest.raises(ValueError, match="its mask"):
            through_rows(each, (binding.MASK, 15, 6, 1), [row], [mask_output((6, 15))])
