"""Feeds a sanitized kernel damaged samples and odd rows: fuzz.py LIBRARY ROUNDS DECODER_ROUNDS.

It prints the successes and the refusals of each.
"""

import ctypes
import io
import os
import random
import sys
import tempfile

import numpy as np
from jpegs import SAMPLINGS, jpeg_of, through_rows
from PIL import Image, _imaging

from feedbench.loading.pixels.kernel.binding import JPEG, MASK, PNG, RAW, RAW_GREY, RAW_GREY16, YUV, Kernel
from feedbench.loading.pixels.masks import encode_mask
from feedbench.loading.pixels.operations import ARGUMENTS, TABLE_COLUMNS, Op, Output, block, mask_output, place
from feedbench.preparing.encoding.tiling import SIGNATURE, tiled

chance = random.Random(0)


def samples():
    for sampling in SAMPLINGS * 2:
        width, height = chance.choice([1, 17, 48, 75]), chance.choice([1, 9, 40, 66])
        pixels = np.frombuffer(chance.randbytes(3 * width * height), np.uint8).reshape(height, width, 3)
        content = jpeg_of(pixels, sampling)
        planes = chance.randbytes(width * height + 2 * -(-width // 2) * -(-height // 2))
        yield from [(tiled(content), JPEG, width, height)] * 4
        Image.fromarray(chance.choice([pixels, pixels[..., 0]])).save(file := io.BytesIO(), "PNG")
        yield from [
            (file.getvalue(), PNG, width, height),
            (content, JPEG, width, height),
            (pixels.tobytes(), RAW, width, height),
            (planes, YUV, width, height),
            (planes[: width * height], RAW_GREY, width, height),
            (pixels[..., :2].tobytes(), RAW_GREY16, width, height),
            (encode_mask(pixels[..., 0] // 200 * np.array(chance.choice([9, 999]))), MASK, width, height),
        ]


def damaged(content):
    data, index = bytearray(content), content.find(SIGNATURE) + len(SIGNATURE)
    frame, way = content.find(b"\xff\xc0"), chance.randrange(8)
    if way == 0:
        del data[chance.randrange(len(data)) :]
    elif way == 1 and SIGNATURE in content:
        # Two entries change so that their sum, which the kernel checks first, stays the same.
        count = (int.from_bytes(content[index - len(SIGNATURE) - 2 :][:2]) - 2 - len(SIGNATURE)) // 4
        entries, change = np.frombuffer(data, ">u4", count, index), chance.choice([1, 50, 5000, 2**31, 2**32 - 50])
        for entry, step in ((chance.randrange(count), change), (count - 1, -change)):
            entries[entry] = (int(entries[entry]) + step) % 2**32
    elif way < 6:
        start, span = chance.choice([(0, len(data)), (0, 600), (max(frame, 0), 19), (max(index - 22, 0), 60)])
        for _ in range(chance.randint(1, 3)):
            data[(start + chance.randrange(span)) % len(data)] = chance.choice(
                [0, 1, 0x44, 0xFF, chance.randrange(256)]
            )
    # An array has no spare byte at its end, so the sanitizer sees a read just beyond it.
    return np.array(data, np.uint8)


def side():
    return chance.choice([1, 3, 11, 20, 32, 45])


def placement(width, height, size):
    wide, high = chance.randint(1, width), chance.randint(1, height)
    corner = [chance.choice([chance.randint, chance.uniform])(0, room) for room in (width - wide, height - high)]
    shift = [chance.randint(-50, 50), chance.randint(-50, 50)]
    to = chance.choice([None, None, [*shift, side(), side()], [*shift, wide, high], [0, 0, wide, high]])
    choices = {"flip_x": 4, "flip_y": 4, "crops_first": 2, "exact": 2, "padding": 4, "filter": 5}
    options = {name: chance.choice([0, chance.randrange(count)]) for name, count in choices.items()}
    options["filter"] = chance.choice([1, options["filter"]])
    return place([*corner, wide, high], size, to=to, fill=[0, chance.randrange(2), 0], **options)


def step(op, size):
    """It keeps the size."""
    if op == Op.PLACE:
        return placement(*size[::-1], size)
    if op == Op.AFFINE:
        matrix = [chance.choice([0, 1, chance.uniform(-most, most)]) for most in (2, 2, 30) * 2]
        return block(op, *matrix, *size[::-1], chance.randrange(6), 0, chance.randrange(-1, 2), 0, 7)
    likely = {Op.HUE: [0.3], Op.TORCH_HUE: [-0.5, 0.5], Op.GAUSSIAN_BLUR: [1, 3, 21], Op.CHANNELS: [0, 1, 2]}
    return block(op, *(chance.choice(likely.get(op, [0, 1, 2, 5, 8, 200])) for _ in ARGUMENTS[op]))


def view(width, height, mask):
    size, channels = (side(), side()), chance.choice([1, 3, 3, 3])
    steps = [step(op, size) for op in chance.choices([*Op, Op.AFFINE, Op.AFFINE], k=chance.choice([0, 0, 1, 2, 4]))]
    row = np.hstack([placement(width, height, size), *steps])
    if chance.random() < 0.3:
        odd = [
            np.nan,
            np.inf,
            -1,
            0,
            0.5,
            1e-300,
            1e-3,
            3,
            22,
            999,
            4096,
            -4096,
            2**24,
            -(2**24),
            2**28,
            2**32,
            -(2**32),
        ]
        for _ in range(chance.randint(1, 2)):
            row[0, chance.randrange(row.size)] = chance.choice(odd)
        row = row[:, : chance.choice([row.size] * 9 + [chance.randrange(row.size)])].copy()
    if mask:
        return row, mask_output(size, chance.choice([np.uint8, np.uint16, np.int32, np.int64]))
    dtype = chance.choice([None, None, np.float16, np.int16, np.float32, np.float64])
    return row, Output(size, channels, dtype and np.zeros((channels, TABLE_COLUMNS), dtype), chance.random() < 0.2)


def tiny_files():
    def saved(width, height, grain, form="JPEG", **options):
        noise = np.frombuffer(chance.randbytes(3 * width * height), np.uint8).reshape(height, width, 3)
        Image.fromarray(noise // grain).save(file := io.BytesIO(), form, **options)
        return file.getvalue()

    (exif := Image.Exif())[0x0112] = 6
    yield from (saved(24, 24, 8, exif=exif, **{kind: True}) for kind in ("progressive", "keep_rgb", "optimize"))
    yield saved(24, 24, 64, "PNG")
    yield from (jpeg_of(np.full((19, 35, 3), 9 * number), sampling) for number, sampling in enumerate(SAMPLINGS))
    for _ in range(40):
        options = {"subsampling": chance.randrange(3), "restart_marker_blocks": chance.choice([0, 0, 1, 3])}
        sides = chance.choice([1, 17, 48]), chance.choice([2, 9, 40])
        content = saved(*sides, chance.choice([1, 16]), quality=chance.choice([5, 60, 100]), **options)
        yield chance.choice([content, content, tiled(content)])


def fuzz_decoder(library, rounds):
    files, counts = list(tiny_files()), (ctypes.c_long * 2)()
    contents, lengths = (ctypes.c_char_p * len(files))(*files), (ctypes.c_size_t * len(files))(*map(len, files))
    with tempfile.NamedTemporaryFile() as spare:
        arguments = contents, lengths, len(files), ctypes.c_long(rounds), os.fsencode(spare.name), counts
        ctypes.CDLL(library).fuzz_decoder(*arguments)
    return counts


def main(library, rounds, decoder_rounds):
    kernel, made, counts = Kernel(library), list(samples()), [0, 0]
    assert kernel.attach_libjpeg(os.fsencode(_imaging.__file__))
    kernel.attach_zlib(os.fsencode(_imaging.__file__))
    for _ in range(rounds):
        content, form, width, height = chance.choice(made)
        if chance.random() < 0.05:
            width, height = chance.randint(1, 99), chance.randint(1, 99)
        os.environ["FEEDBENCH_KERNEL"] = chance.choice(["", "", "portable"])
        orientation = chance.choice([1, chance.randint(1, 8)])
        sides = (height, width) if orientation > 4 else (width, height)
        mask = chance.random() < (0.9 if form in (MASK, RAW_GREY16) else 0.05)
        rows, outputs = zip(*(view(*sides, mask) for _ in range(chance.randint(1, 2))), strict=True)
        try:
            content = damaged(content) if chance.random() < 0.6 else np.array(bytearray(content), np.uint8)
            through_rows(content, (form, *sides, orientation), rows, outputs, kernel)
            counts[0] += 1
        except ValueError:
            counts[1] += 1
    print(*counts, *fuzz_decoder(library, decoder_rounds))


if __name__ == "__main__":
    main(sys.argv[1], *map(int, sys.argv[2:]))
