"""JPEG files of any chroma sampling, which no library that we depend on can write, and a direct way to the kernel."""

import struct

import cv2
import numpy as np

from feedbench.loading.pixels.kernel.binding import load_kernel
from feedbench.loading.pixels.kernel.jobs import make_job
from feedbench.loading.pixels.operations import Filter, Output, place
from feedbench.loading.pixels.spans import spans_of
from feedbench.loading.recipes.draws import Draws, sample_keys
from feedbench.loading.recipes.geometry import crop_boxes

SAMPLINGS = [
    "11",
    "22",
    "11,11,11",
    "21,11,11",
    "12,11,11",
    "22,11,11",
    "41,11,11",
    "14,11,11",
    "42,11,11",
    "22,21,21",
    "21,21,21",
    "31,31,31",
    "31,11,11",
    "22,12,21",
    "11,22,11",
]
"""The factors across and down of each component."""

_STEP = 2
_DCT = np.cos(np.outer(np.arange(8), np.arange(8) + 0.5) * np.pi / 8) * np.sqrt([[1 / 8]] + [[1 / 4]] * 7)
_ZIGZAG = sorted(range(64), key=lambda n: (n // 8 + n % 8, n // 8 if (n // 8 + n % 8) % 2 else n % 8))
_YCBCR = np.array([[0.299, 0.587, 0.114], [-0.168736, -0.331264, 0.5], [0.5, -0.418688, -0.081312]])
# Every symbol gets a code of 8 bits: its place in this list.
_SYMBOLS = [list(range(12)), [0, 0xF0, *(run << 4 | size for run in range(16) for size in range(1, 11))]]


def scene(width, height, seed=0):
    """Fine detail in the brightness and slow changes of colour, as in a photograph, with nothing clipped."""
    chance = np.random.default_rng(seed)

    def field(grain, channels, spread):
        coarse = chance.uniform(-spread, spread, (height // grain + 2, width // grain + 2, channels))
        return cv2.resize(coarse, None, fx=grain, fy=grain).reshape(len(coarse) * grain, -1, channels)[:height, :width]

    return (128 + field(3, 1, 55) + field(24, 3, 55)).astype(np.uint8)


def _segment(kind, content):
    return struct.pack(">BBH", 0xFF, kind, 2 + len(content)) + bytes(content)


def _coded(table, run, value):
    size = abs(value).bit_length()
    extra = f"{value if value > 0 else value + 2**size - 1:0{size}b}" if size else ""
    return f"{_SYMBOLS[table].index(run << 4 | size):08b}{extra}"


def _block_bits(block, before):
    values = np.rint(_DCT @ block @ _DCT.T / _STEP).astype(int).ravel()[_ZIGZAG]
    bits, last = _coded(0, 0, int(values[0]) - before), 0
    for at in np.flatnonzero(values[1:]) + 1:
        sixteens, run = divmod(int(at) - last - 1, 16)
        bits, last = bits + _coded(1, 15, 0) * sixteens + _coded(1, run, int(values[at])), int(at)
    return bits + (_coded(1, 0, 0) if last < 63 else ""), int(values[0])


def jpeg_of(pixels, sampling):
    named = [(int(across), int(down)) for across, down in sampling.split(",")]
    factors = named if len(named) > 1 else [(1, 1)]
    (height, width), (wide, high) = pixels.shape[:2], 8 * np.max(factors, axis=0)
    padded = np.pad(pixels @ _YCBCR.T - [128, 0, 0], ((0, -height % high), (0, -width % wide), (0, 0)), "edge")
    bits, before = [], [0, 0, 0]
    for top, left in np.ndindex(len(padded) // high, padded.shape[1] // wide):
        for number, (across, down) in enumerate(factors):
            unit = padded[top * high :, left * wide :, number][:high, :wide]
            unit = unit.reshape(8 * down, high // 8 // down, 8 * across, -1).mean(axis=(1, 3))
            for row, column in np.ndindex(down, across):
                coded, before[number] = _block_bits(unit[8 * row :, 8 * column :][:8, :8], before[number])
                bits.append(coded)
    data = "".join(bits)
    data += "1" * (-len(data) % 8)
    frame = [each for number, (across, down) in enumerate(named) for each in (number + 1, across << 4 | down, 0)]
    return b"".join(
        [
            b"\xff\xd8",
            _segment(0xDB, [0] + [_STEP] * 64),
            _segment(0xC0, struct.pack(">BHHB", 8, height, width, len(named)) + bytes(frame)),
            *(_segment(0xC4, [kind << 4, *[0] * 7, len(own), *[0] * 8, *own]) for kind, own in enumerate(_SYMBOLS)),
            _segment(0xDA, [len(named), *(each for number in range(len(named)) for each in (number + 1, 0)), 0, 63, 0]),
            int(data, 2).to_bytes(len(data) // 8).replace(b"\xff", b"\xff\0"),
            b"\xff\xd9",
        ]
    )


def through_rows(content, sample, rows, outputs, kernel=None):
    """The picture of each view. Raises ValueError with the kernel's message."""
    targets = [np.empty(output.shape(1), output.dtype) for output in outputs]
    job = make_job(spans_of([np.frombuffer(content, np.uint8)]), np.array([sample]), rows, outputs, targets)
    (kernel or load_kernel()).run_job(job)
    if job.message:
        raise ValueError(job.message.decode())
    return [target[0] for target in targets]


def boxes_of(view, width, height, count=1, seed=0, epoch=0, number=0):
    draws = Draws.for_view(sample_keys(seed, epoch, np.arange(count)), number)
    return crop_boxes([view.recipe().rows(draws, np.full((count, 2), (width, height)))[0]])[:, 0]


def placements(view, boxes):
    """Rows that resize just these boxes, which may be fractional."""
    options = {"filter": Filter[view.filter_name.upper()], "exact": view.interpolation != "auto"}
    return place(boxes[:, :4], view.size, flip_x=boxes[:, 4], crops_first=view.pipeline == "train", **options)


def through_kernel(content, form, width, height, views, boxes, table=None, kernel=None):
    rows = [placements(view, np.array([box], float)) for view, box in zip(views, boxes, strict=True)]
    outputs = [Output(view.size, table=table) for view in views]
    return through_rows(content, (form, width, height, 1), rows, outputs, kernel)
