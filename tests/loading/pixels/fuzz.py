"""Feeds a sanitized kernel damaged samples: fuzz.py LIBRARY ROUNDS. Prints how many it delivered and refused."""

import os
import random
import sys

import numpy as np
from jpegs import SAMPLINGS, jpeg_of, through_kernel
from PIL import _imaging

from feedbench.loading.pixels.crops import crop_boxes
from feedbench.loading.pixels.kernel.binding import JPEG, RAW, TILED, YUV, Kernel
from feedbench.loading.pixels.tiling import SIGNATURE, tiled
from feedbench.loading.pixels.views import INTERPOLATIONS, PIPELINES, View

chance = random.Random(0)


def samples():
    for sampling in SAMPLINGS * 2:
        width, height = chance.choice([1, 17, 48, 75]), chance.choice([1, 9, 40, 66])
        pixels = np.frombuffer(chance.randbytes(3 * width * height), np.uint8).reshape(height, width, 3)
        content = jpeg_of(pixels, sampling)
        planes = chance.randbytes(width * height + 2 * -(-width // 2) * -(-height // 2))
        yield from [(tiled(content), TILED, width, height)] * 4
        yield from [
            (content, JPEG, width, height),
            (pixels.tobytes(), RAW, width, height),
            (planes, YUV, width, height),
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


def main(library, rounds):
    kernel, made, counts = Kernel(library), list(samples()), [0, 0]
    assert kernel.attach_libjpeg(os.fsencode(_imaging.__file__))
    for number in range(rounds):
        content, form, width, height = chance.choice(made)
        if chance.random() < 0.05:
            width, height = chance.randint(1, 99), chance.randint(1, 99)
        os.environ["FEEDBENCH_KERNEL"] = chance.choice(["", "", "portable"])
        sizes = [(chance.choice([1, 3, 20, 45]), chance.choice([1, 3, 11, 45])) for _ in range(chance.randint(1, 2))]
        filters = ["auto"] * 5 + list(INTERPOLATIONS)
        views = [View(size, chance.choice(PIPELINES), interpolation=chance.choice(filters)) for size in sizes]
        boxes = [crop_boxes(view, *np.array([[width], [height], [number]]), 0, 0)[0] for view in views]
        try:
            through_kernel(damaged(content), form, width, height, views, boxes, kernel=kernel)
            counts[0] += 1
        except ValueError:
            counts[1] += 1
    print(*counts)


if __name__ == "__main__":
    main(sys.argv[1], int(sys.argv[2]))
