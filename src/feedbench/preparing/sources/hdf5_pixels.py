"""The order of an HDF5 array's axes, and one of its samples as a picture with the channels last."""

import h5py
import numpy as np

from feedbench.errors import UserError
from feedbench.preparing.sources.protocol import Source
from feedbench.tables.user_columns import quoted

CHANNELS = (1, 3, 4)


def _swapped_for_matlab(dataset: h5py.Dataset, axes: str) -> str:
    """MATLAB stores its arrays with their axes reversed, so the width comes before the height."""
    return axes.translate(str.maketrans("HW", "WH")) if "MATLAB_class" in dataset.attrs else axes


def _one_picture(shape: tuple[int, ...]) -> str:
    return "HW" if len(shape) == 2 else "CHW" if shape[0] in CHANNELS and shape[2] not in CHANNELS else "HWC"


def picture_axes(source: Source, dataset: h5py.Dataset) -> str:
    """For a dataset that is one picture. Empty for an image file's bytes."""
    given: str = (source.axes or "").replace("N", "")
    if dataset.ndim < 2:
        return ""
    return given if len(given) == dataset.ndim else _swapped_for_matlab(dataset, _one_picture(dataset.shape))


def usual_axes(dataset: h5py.Dataset) -> str:
    return "N" + (_one_picture(dataset.shape[1:]) if dataset.ndim in (3, 4) else "")


def stack_axes(source: Source, dataset: h5py.Dataset, label_counts: set[int]) -> str:
    """For an array of pictures. The samples are last where only that fits its channels, or the number of labels."""
    shape = dataset.shape
    if given := source.axes:
        axes: str = given if "N" in given else f"N{given}"
        if len(axes) != len(shape):
            raise UserError(
                f"{source.path}, dataset {quoted(dataset.name)}: its shape {shape} is not {axes}; mend source.axes."
            )
        return axes
    if len(shape) not in (3, 4):
        return "N"
    by_channels = len(shape) == 4 and not {shape[1], shape[3]} & set(CHANNELS) and {shape[0], shape[2]} & set(CHANNELS)
    by_labels = shape[-1] in label_counts and shape[0] not in label_counts
    last = by_labels or (by_channels and shape[0] not in label_counts)
    return _swapped_for_matlab(dataset, _one_picture(shape[:-1]) + "N" if last else usual_axes(dataset))


def as_picture(source: Source, stored: np.ndarray | np.generic | bytes, axes: str) -> bytes | np.ndarray:
    """What h5py read for one sample, whose axes are given, as an image file's bytes or as pixels."""
    values = np.asarray(stored)
    if values.ndim < 2:
        return values.tobytes()
    if len(axes) == values.ndim:
        values = values.transpose([axes.index(axis) for axis in "HWC" if axis in axes])
    if (
        values.dtype.kind in "iuf"
        and values.dtype not in (np.uint8, np.uint16)
        and values.size
        and not source.value_range
    ):
        # Eight-bit values that were saved in a wider type. Floats up to 1 are shares of white.
        low, high = values.min(), values.max()
        if low >= 0 and high <= 255 and (values.dtype.kind != "f" or (high > 1 and not (values % 1).any())):
            return values.astype(np.uint8)
    return values
