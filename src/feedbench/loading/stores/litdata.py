"""LitData: a folder of chunks for each split. A sample is a dict of `image` (the file's bytes), `label` and `index`."""

import json
import os
import pickle
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import numpy as np

from feedbench.loading.stores.locks import fork_safe_lock
from feedbench.loading.stores.protocol import RandomAccessStore, Read, Shard, Stream, as_array

# LitData can ask PyPI for a newer version of itself. It reads this when it is imported.
os.environ.setdefault("LITDATA_DISABLE_VERSION_CHECK", "1")

# 64 MB is LitData's advice. A small sample gets smaller chunks, or it would hide how a large dataset is shuffled.
_CHUNK_BYTES, _LEAST_CHUNKS = 64 * 10**6, 16


def stock_dataset(path: Path, **options: Any) -> Any:
    from litdata import StreamingDataset

    # In a str, LitData would take braces for a template of the date.
    return StreamingDataset(path, **options)


def _optimize(samples: Iterable[dict[str, Any]], path: Path, chunk_bytes: int) -> None:
    """In a process of its own, since `optimize` reseeds all generators, takes over Ctrl-C and sets a start method."""
    with tempfile.TemporaryDirectory() as scratch, tempfile.TemporaryFile() as log:
        # It empties these two folders, which by default are /tmp/chunks and /tmp/data.
        folders = {f"DATA_OPTIMIZER_{name}_FOLDER": f"{scratch}/{name}" for name in ("CACHE", "DATA_CACHE")}
        command = [sys.executable, "-m", "feedbench.loading.stores.litdata_writer", str(path), str(chunk_bytes)]
        writer = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=log, stderr=log, env=os.environ | folders)
        assert writer.stdin
        with suppress(BrokenPipeError), writer:
            for sample in samples:
                pickle.dump(sample, writer.stdin)
        if writer.returncode:
            log.seek(0)
            raise OSError(f"LitData could not write {path}: {log.read().decode(errors='replace').strip()[-300:]}")


class LitDataStore(RandomAccessStore):
    def files(self, shard: Shard) -> list[Path]:
        return sorted([shard.path / "index.json", *shard.path.glob("chunk-*.bin")])

    def write(self, shard: Shard, contents: Iterable[bytes]) -> None:
        rows, sizes = shard.catalogue, shard.catalogue["nbytes"]
        columns = zip(contents, rows["class_id"].tolist(), rows["index"].tolist(), strict=True)
        samples = ({"image": content, "label": label, "index": index} for content, label, index in columns)
        shutil.rmtree(shard.path, ignore_errors=True)
        _optimize(samples, shard.path, max(min(_CHUNK_BYTES, int(sizes.sum()) // _LEAST_CHUNKS), 2 * int(sizes.max())))
        # Without the time of writing, the same samples give the same bytes.
        index = json.loads((shard.path / "index.json").read_text())
        del index["updated_at"]
        (shard.path / "index.json").write_text(json.dumps(index, sort_keys=True))

    @contextmanager
    def open(self, shard: Shard, mapped: bool) -> Iterator[Read]:
        dataset, lock = stock_dataset(shard.path), fork_safe_lock()

        def read(position: int) -> np.ndarray:
            with lock:
                return as_array(dataset[int(position)]["image"])

        yield read

    def labels(self, shard: Shard) -> list[int]:
        return [label for _, label in self.stream(shard, 0, len(shard))]

    def stream(self, shard: Shard, start: int, stop: int) -> Stream:
        dataset = stock_dataset(shard.path)
        for position in range(start, stop):
            sample = dataset[position]
            yield as_array(sample["image"]), sample["label"]


STORE = LitDataStore()
