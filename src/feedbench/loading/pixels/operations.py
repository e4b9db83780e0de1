"""What the kernel is told: an `Output` for each view, and for each sample and view a row of float64 numbers.

A row is a list of operations, each its code and then its arguments. Zeros between operations are skipped, so a batch's
rows are built from blocks of columns. A block is zero where a sample does without it, and blocks that are padded to
one width can be chosen or shuffled sample by sample:

    rows = np.hstack([place(boxes, (224, 224), flip_x=flipped), block(Op.SOLARIZE, 128, where=chosen)])

The first operation is always PLACE, which cuts a canvas of RGB bytes from the picture. The others change that canvas,
in order, with Pillow's arithmetic unless they say otherwise. At the end it must have the output's size.
kernel/operations.h mirrors this file.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from enum import IntEnum
from functools import cache

import numpy as np
from numpy.typing import ArrayLike, DTypeLike


class Filter(IntEnum):
    NEAREST = 0
    BILINEAR = 1
    BICUBIC = 2
    LANCZOS = 3
    """Only for PLACE."""
    TORCH_NEAREST = 4
    """torchvision's NEAREST on a tensor, by which masks always move. Its NEAREST_EXACT is Pillow's."""
    TORCH_BILINEAR = 5
    """Only for AFFINE: torchvision's on a tensor, which rounds, and fades into the fill at the edge.
    A fill of -1 stands for its None, which fades otherwise than 0."""


class Padding(IntEnum):
    """As in np.pad."""

    CONSTANT = 0
    EDGE = 1
    REFLECT = 2
    SYMMETRIC = 3


class Op(IntEnum):
    PLACE = 1
    """Crops, resizes, flips and pads: see `place`. Later in a row, its source is the canvas so far."""
    AFFINE = 2
    """Pillow's matrix, from a point of the new canvas to one of the old. (0, 0) is the top left corner of each."""
    FLIP = 3
    BRIGHTNESS = 4
    CONTRAST = 5
    SATURATION = 6
    SHARPNESS = 7
    HUE = 8
    """By a share of a turn, through HSV in bytes, as torchvision does for a PIL picture."""
    TORCH_HUE = 9
    """Through HSV in floats, as torchvision does for a tensor."""
    GREY = 10
    INVERT = 11
    POSTERIZE = 12
    SOLARIZE = 13
    SOLARIZE_ADD = 14
    """timm's: adds to the values under the threshold."""
    AUTOCONTRAST = 15
    EQUALIZE = 16
    BOX_BLUR = 17
    """Pillow's GaussianBlur, which is three box blurs each way."""
    GAUSSIAN_BLUR = 18
    """torchvision's, with an odd number of taps each way."""
    CHANNELS = 19
    """Each channel is taken from the one that its argument numbers."""
    FILL = 20
    """Paints a rectangle in bytes."""
    ERASE = 21
    """Paints a rectangle in delivered values, after the output's table, wherever it stands in the row. An output
    without a table leaves this and NOISE to whoever normalises it, through `normalising.erase`."""
    NOISE = 22
    """The same with values from N(0, 1), which depend only on the seed, a whole number below 2**32."""


_RECTANGLE, _COLOUR = ("left", "top", "width", "height"), ("red", "green", "blue")
_CANVAS = ("canvas_width", "canvas_height", "filter", *_COLOUR, "mask_fill")
ARGUMENTS: dict[Op, tuple[str, ...]] = {
    Op.PLACE: (
        *_RECTANGLE,
        *("flip_x", "flip_y", "crops_first", "exact", "padding"),
        *(f"to_{name}" for name in _RECTANGLE),
        *_CANVAS,
    ),
    Op.AFFINE: (*"abcdef", *_CANVAS),
    Op.FLIP: ("flip_x", "flip_y"),
    **dict.fromkeys((Op.BRIGHTNESS, Op.CONTRAST, Op.SATURATION, Op.SHARPNESS), ("factor",)),
    **dict.fromkeys((Op.HUE, Op.TORCH_HUE), ("shift",)),
    **dict.fromkeys((Op.GREY, Op.INVERT, Op.AUTOCONTRAST, Op.EQUALIZE), ()),
    Op.POSTERIZE: ("bits",),
    Op.SOLARIZE: ("threshold",),
    Op.SOLARIZE_ADD: ("added", "threshold"),
    Op.BOX_BLUR: ("sigma",),
    Op.GAUSSIAN_BLUR: ("taps_x", "taps_y", "sigma_x", "sigma_y"),
    Op.CHANNELS: _COLOUR,
    **dict.fromkeys((Op.FILL, Op.ERASE), (*_RECTANGLE, *_COLOUR)),
    Op.NOISE: (*_RECTANGLE, "seed"),
}
GEOMETRIC = (Op.PLACE, Op.AFFINE, Op.FLIP)
"""Those that move a mask too."""
FLIP_FIRST = 2
NOISE_VALUES = 1 << 18
TABLE_COLUMNS = 258
_MASK_TYPES = ("uint8", "uint16", "int32", "int64")
# Under this side, a JPEG file's colour planes have too few samples to be resized by themselves.
_SMALL_SIDE = 64


@dataclass(frozen=True, eq=False)
class Output:
    size: tuple[int, int]
    """Height and width."""
    channels: int = 3
    """With one, the canvas is delivered as grey."""
    table: np.ndarray | None = None
    """From `value_table`: what each byte becomes in each channel. Without it, bytes are delivered."""
    planar: bool = False
    """Channels come before rows in memory, not after columns."""
    mask: np.dtype | None = None
    """From `mask_output`: the picture is a mask, and this is the type of its delivered values."""

    def __post_init__(self) -> None:
        if self.channels not in (1, 3):
            raise ValueError(f"an output has 1 or 3 channels, not {self.channels}")
        if self.mask is not None and (self.mask not in _MASK_TYPES or self.channels > 1 or self.table is not None):
            raise ValueError(f"a mask has one channel of {', '.join(_MASK_TYPES)}, and no table")

    @property
    def dtype(self) -> np.dtype:
        return self.table.dtype if self.table is not None else np.dtype(np.uint8 if self.mask is None else self.mask)

    def shape(self, count: int) -> tuple[int, ...]:
        if self.mask is not None:
            return count, *self.size
        return (count, self.channels, *self.size) if self.planar else (count, *self.size, self.channels)


def mask_output(size: tuple[int, int], dtype: DTypeLike = np.uint8) -> Output:
    """A mask takes its picture's rows. It follows only GEOMETRIC operations, by TORCH_NEAREST and with `mask_fill`."""
    return Output(size, 1, mask=np.dtype(dtype))


def block(op: Op, *arguments: ArrayLike, where: ArrayLike = True) -> np.ndarray:
    """The columns of one operation. Each argument, and `where`, is one value or one for each sample."""
    if len(arguments) != len(ARGUMENTS[op]):
        raise TypeError(f"{op.name} takes {ARGUMENTS[op]}, but got {len(arguments)} arguments")
    columns = np.empty((np.broadcast(where, *arguments).size, 1 + len(arguments)))
    for number, values in enumerate((op, *arguments)):
        columns[:, number] = values
    return columns if where is True else np.where(np.reshape(where, (-1, 1)), columns, 0)


def place(
    box: ArrayLike,
    size: ArrayLike,
    *,
    to: ArrayLike | None = None,
    flip_x: ArrayLike = False,
    flip_y: ArrayLike = False,
    filter: ArrayLike = Filter.BILINEAR,
    crops_first: ArrayLike = True,
    exact: ArrayLike | None = None,
    padding: ArrayLike = Padding.CONSTANT,
    fill: ArrayLike = (0, 0, 0),
    mask_fill: ArrayLike = 0,
    where: ArrayLike = True,
) -> np.ndarray:
    """The block of a PLACE. Each argument is one value, or has one more axis in front, for the samples.

    box: the left, top, width and height of a part of the upright picture. They may be fractional.
    size: the height and width of the new canvas.
    to: the left, top, width and height, in whole pixels, of the rectangle to which the box is resized, and within which
        it is flipped. By default that is the canvas. Where it is smaller, `padding` fills the rest. It may also reach
        beyond the canvas, which is a crop after the resize: only what shows is decoded.
    flip_x, flip_y: true to mirror the resized box. Add FLIP_FIRST to mirror the box before it is resized, which differs
        only for the nearest pixel.
    crops_first: the filter sees nothing outside the box.
    exact: rules out the short cuts for JPEG files, which change a pixel by about one level. By default they are ruled
        out for boxes that are small or keep their size.
    """
    box, (height, width) = np.transpose(box), np.transpose(size)
    to = (0, 0, width, height) if to is None else np.transpose(to)
    if exact is None:
        exact = (np.maximum(box[2], box[3]) <= _SMALL_SIDE) | ((box[2] == to[2]) & (box[3] == to[3]))
    canvas = width, height, filter, *np.transpose(fill), mask_fill
    return block(Op.PLACE, *box, flip_x, flip_y, crops_first, exact, padding, *to, *canvas, where=where)


def operations(row: np.ndarray) -> Iterator[tuple[Op, list[float]]]:
    """Those of one row, each with its arguments."""
    numbers, at = row.tolist(), 0
    while at < len(numbers):
        code, at = numbers[at], at + 1
        if code:
            count = len(ARGUMENTS[op := Op(code)])
            yield op, numbers[at : at + count]
            at += count


def batch_operations(rows: np.ndarray, wanted: Sequence[Op]) -> Iterator[tuple[Op, np.ndarray, np.ndarray]]:
    """Walks through all rows at once. Yields a wanted operation, the samples that are at it, and their arguments."""
    length, lengths = rows.shape[1], np.array([1, *(1 + len(ARGUMENTS[op]) for op in Op)])
    next_code = np.minimum.accumulate(np.where(rows, np.arange(length), length)[:, ::-1], axis=1)[:, ::-1]
    next_code = np.pad(next_code, ((0, 0), (0, 1)), constant_values=length)
    samples, at = np.arange(len(rows)), next_code[:, 0]
    while (going := at < length).any():
        samples, at = samples[going], at[going]
        codes = rows[samples, at].astype(int)
        for op in wanted:
            if (met := codes == op).any():
                yield op, samples[met], rows[samples[met, None], at[met, None] + np.arange(1, lengths[op])]
        at = next_code[samples, at + lengths[codes]]


def canvas_size(row: np.ndarray) -> tuple[int, int]:
    """The height and width that a row ends with."""
    *_, last = (arguments for op, arguments in operations(row) if op in (Op.PLACE, Op.AFFINE))
    width, height = last[-len(_CANVAS) :][:2]
    return int(height), int(width)


@cache
def noise_values() -> np.ndarray:
    """NOISE gives a view's values, counted by channel, row and column, these from the seed's place on, in a circle."""
    return np.random.RandomState(0).standard_normal(NOISE_VALUES).astype(np.float32)
