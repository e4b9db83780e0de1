"""WebDataset: a tar file in which `<manifest index>.jpg` (or .png, .ppm, ...) lies beside its `.cls`."""

from collections.abc import Iterable
from contextlib import AbstractContextManager

import numpy as np
from webdataset import TarWriter
from webdataset.tariterators import group_by_keys, tar_file_expander

from feedbench.loading.stores.protocol import Read, Shard, Store, Stream, as_array

_BLOCK = 512


def _sample_starts(shard: Shard) -> np.ndarray:
    """A sample takes two headers, the image in whole blocks, and one block for the label."""
    steps = (-(-shard.catalogue["nbytes"] // _BLOCK) + 3) * _BLOCK
    return np.cumsum(steps) - steps


class WebDatasetStore(Store):
    def write(self, shard: Shard, contents: Iterable[bytes]) -> None:
        indices, labels = shard.catalogue["index"].tolist(), shard.catalogue["class_id"].tolist()
        with shard.path.open("wb") as file, TarWriter(file, encoder=False, mtime=0) as writer:
            for index, label, suffix, content in zip(indices, labels, shard.texts("format"), contents, strict=True):
                # WebDataset cuts a key at its first dot, so a path cannot be one.
                writer.write({"__key__": f"{index:09d}", suffix: content, "cls": b"%d" % label})

    def extents(self, shard: Shard) -> tuple[np.ndarray, np.ndarray]:
        # TarWriter sorts a sample's files by suffix, so the label's header and block usually come first.
        starts = _sample_starts(shard) + _BLOCK * np.where(shard.catalogue["format"] > b"cls", 3, 1)
        return starts, starts + shard.catalogue["nbytes"]

    def open(self, shard: Shard, mapped: bool) -> AbstractContextManager[Read]:
        return self.open_extents(shard) if mapped else super().open(shard, mapped)

    def stream(self, shard: Shard, start: int, stop: int) -> Stream:
        indices, formats = shard.catalogue["index"], shard.catalogue["format"]
        # As a URL, a path with braces or a colon would be expanded or run, so the file is opened here.
        with shard.path.open("rb") as file:
            file.seek(_sample_starts(shard)[start])
            samples = group_by_keys(tar_file_expander([{"url": shard.path.name, "stream": file}]))
            for place, sample in zip(range(start, stop), samples, strict=False):
                if int(sample["__key__"]) != indices[place]:
                    raise ValueError(f"it holds sample {sample['__key__']} in place of {indices[place]}")
                yield as_array(sample[formats[place].decode()]), int(sample["cls"])


STORE = WebDatasetStore()
