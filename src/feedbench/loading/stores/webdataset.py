"""WebDataset: a tar file in which `<manifest index>.jpg` (or .png, .ppm, ...) is followed by its `.cls`."""

from collections.abc import Iterable, Iterator
from itertools import islice

import numpy as np
from webdataset import TarWriter
from webdataset.tariterators import group_by_keys, tar_file_expander

from feedbench.loading.stores.protocol import Shard, Store, as_array


class WebDatasetStore(Store):
    def write(self, shard: Shard, contents: Iterable[bytes]) -> None:
        indices, labels = shard.catalogue["index"].tolist(), shard.catalogue["class_id"].tolist()
        with shard.path.open("wb") as file, TarWriter(file, encoder=False, mtime=0) as writer:
            for index, label, suffix, content in zip(indices, labels, shard.texts("format"), contents, strict=True):
                # WebDataset cuts a key at its first dot, so a path cannot be one.
                writer.write({"__key__": f"{index:09d}", suffix: content, "cls": b"%d" % label})

    def stream(self, shard: Shard, start: int, stop: int) -> Iterator[tuple[np.ndarray, int]]:
        # As a URL, a path with braces or a colon would be expanded or run, so the file is opened here.
        with shard.path.open("rb") as file:
            samples = group_by_keys(tar_file_expander([{"url": shard.path.name, "stream": file}]))
            for sample, suffix in islice(zip(samples, shard.texts("format"), strict=False), start, stop):
                yield as_array(sample[suffix]), int(sample["cls"])


STORE = WebDatasetStore()
