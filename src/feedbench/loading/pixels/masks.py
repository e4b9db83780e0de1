"""The stored form of a mask: lossless, and with each row by itself, so that a crop decodes only its own rows.

All numbers have their lowest byte first. After SIGNATURE come numbers of four bytes: the width, the height, the bytes
of a value (1 or 2), and for each row where it ends, counted from the start of the first. A row is runs, each a byte for
its length and then its value. Where that would be no shorter than its plain values, it is those.
"""

import struct

import numpy as np

MASK = "mask"
"""The suffix of such a file."""
SIGNATURE = b"fbmask\0\1"
"""It ends in the version of the format."""
_HEADER = struct.Struct("<8s3I")
_LONGEST_RUN = 255


def _run_type(depth: int) -> np.dtype:
    return np.dtype([("length", "u1"), ("value", f"<u{depth}")])


def encode_mask(values: np.ndarray) -> bytes:
    """For whole numbers from 0 to 65,535, in rows and columns. They take one byte each if they all fit in one."""
    if values.ndim != 2 or not values.size or values.dtype.kind not in "biu":
        raise ValueError(f"a mask has one whole number for each pixel, not {values.dtype} of shape {values.shape}")
    least, most = int(values.min()), int(values.max())
    if least < 0 or most > 65535:
        raise ValueError(f"a mask's values must be from 0 to 65,535, but these are from {least} to {most}")
    (height, width), depth = values.shape, 1 + (most > 255)
    values, starts = values.astype(f"<u{depth}"), np.ones(values.shape, bool)
    starts[:, 1:] = values[:, 1:] != values[:, :-1]
    starts[:, ::_LONGEST_RUN] = True
    counts, places = starts.sum(axis=1), np.flatnonzero(starts)
    runs = np.empty(len(places), _run_type(depth))
    runs["length"], runs["value"] = np.diff(places, append=values.size), values[starts]
    rows = [
        (coded if coded.nbytes < plain.nbytes else plain).tobytes()
        for coded, plain in zip(np.split(runs, counts.cumsum()[:-1]), values, strict=True)
    ]
    ends = np.cumsum(list(map(len, rows))).astype("<u4")
    return b"".join([_HEADER.pack(SIGNATURE, width, height, depth), ends.tobytes(), *rows])


def decode_mask(content: np.ndarray) -> np.ndarray:
    """The values, as uint8 or uint16, from the stored bytes. Raises ValueError for damage."""
    if len(content) < _HEADER.size or content[:7].tobytes() != SIGNATURE[:7]:
        raise ValueError("its mask is damaged")
    signature, width, height, depth = _HEADER.unpack(content[: _HEADER.size].tobytes())
    if signature != SIGNATURE:
        raise ValueError("its mask was written by a later feedbench; upgrade to read it")
    index, data = np.split(content[_HEADER.size :], [4 * height])
    if depth not in (1, 2) or not width * height or len(index) < 4 * height:
        raise ValueError("its mask is damaged")
    lengths: np.ndarray = np.diff(index.view("<u4").astype(np.int64), prepend=0)
    plain = lengths == depth * width
    if lengths.min() < 1 or lengths.sum() != len(data) or (lengths[~plain] % (1 + depth)).any():
        raise ValueError("its mask is damaged")
    in_plain, last_runs = np.repeat(plain, lengths), lengths[~plain].cumsum() // (1 + depth) - 1
    runs: np.ndarray = data[~in_plain].view(_run_type(depth))
    if not np.array_equal(runs["length"].cumsum()[last_runs], width * np.arange(1, len(last_runs) + 1)):
        raise ValueError("its mask is damaged")
    values = np.empty((height, width), f"<u{depth}")
    values[plain] = data[in_plain].view(values.dtype).reshape(-1, width)
    values[~plain] = np.repeat(runs["value"], runs["length"]).reshape(-1, width)
    return values
