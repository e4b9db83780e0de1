"""An encoded part: the image files end to end in `<name>.bin`, and their catalogue in `<name>.npz`."""

from collections.abc import Callable, Iterator
from pathlib import Path
from typing import TypeVar

import cv2
import numpy as np
import pandas as pd

from feedbench.errors import UserError
from feedbench.files import replacing
from feedbench.loading.encoding_names import Encoding
from feedbench.loading.pictures.decoder import Picture
from feedbench.loading.pictures.formats import BrokenImageError
from feedbench.loading.stores.dataset import as_texts, write_catalogue
from feedbench.preparing.encoding.codec import EncodedPicture, encode
from feedbench.preparing.encoding.targets import stored_mask, target_columns
from feedbench.preparing.sources.pictures import map_pictures
from feedbench.preparing.sources.protocol import Entry, Source

T = TypeVar("T")


def write_part(
    source: Source,
    rows: pd.DataFrame,
    encoding: Encoding,
    seed: int,
    part: Path,
    threads: int,
    inspect: Callable[[int, Picture, EncodedPicture], T],
) -> Iterator[T]:
    """Writes the part as it is iterated, and yields what `inspect` makes of each index, picture and result."""
    cv2.setNumThreads(0)
    paths = rows["path"].tolist()

    def one(entry: Entry, picture: Picture) -> tuple[bytes, tuple[str, int, int, int, int, bytes, np.ndarray], T]:
        made = encode(picture, encoding, entry.number, seed)
        height, width = made.pixels.shape[:2]
        mask = b"" if picture.mask is None else stored_mask(picture.mask, width, height)
        scale = np.divide((width, height), picture.pixels.shape[1::-1])
        facts = made.format, width, height, made.orientation, len(made.content), mask, scale
        return made.content, facts, inspect(entry.number, picture, made)

    facts = []
    with replacing(part.with_suffix(".bin")) as partial, partial.open("wb") as file:
        for path, result in zip(paths, map_pictures(source, rows, one, threads), strict=True):
            if isinstance(result, BrokenImageError):
                raise UserError(f"{source.path}: {path} was readable before, but now is not ({result}); run again.")
            file.write(result[0])
            facts.append(result[1])
            yield result[2]
    formats, widths, heights, orientations, sizes, masks, scales = zip(*facts, strict=True)
    catalogue = {
        "index": rows["index"].to_numpy(np.int64),
        "class_id": rows["class_id"].to_numpy(np.int64),
        "width": np.array(widths, np.int64),
        "height": np.array(heights, np.int64),
        "orientation": np.array(orientations, np.uint8),
        "nbytes": np.array(sizes, np.int64),
        "format": as_texts(formats),
        "path": as_texts(paths),
        **target_columns(rows, masks, np.array(scales)),
    }
    write_catalogue(part.with_suffix(".npz"), catalogue)
