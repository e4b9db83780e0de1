"""The stage that packs the benchmark sample into one store."""

import time
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np

from feedbench.errors import UserError
from feedbench.files import read_json, require_free_space, write_json
from feedbench.loading.stores import STORES
from feedbench.loading.stores.dataset import Description
from feedbench.preparing.encoding.settings import PackSettings
from feedbench.preparing.encoding.shard_writer import ShardWriter
from feedbench.terminal import progress

# Enough shards that reading crosses them, and that a stream's workers each start near a shard of their own.
_SHARD_SAMPLES, _STREAM_SHARDS = 512, 16


def pack_store(settings: PackSettings, sample: Path, parts: Sequence[Path], out: Path) -> None:
    """Writes the dataset to `store/`, and `pack.json`."""
    name, encoding = settings.store, settings.encoding
    classes, kind = read_json(sample / "sample.json")["classes"], STORES[name]
    folder, result = out / "store", dict[str, Any](status="ok")
    folder.mkdir()
    filled = [part / "part" for part in parts if (part / "part.npz").exists()]
    writer = ShardWriter(name, filled, classes, settings.options)
    require_free_space(folder, 1.1 * writer.bytes_left + 2**25, f"the {name} store in {encoding}")
    count = writer.samples_left
    size = count if kind.one_file else int(np.clip(count // _STREAM_SHARDS, 8, 128)) if kind.streams else _SHARD_SAMPLES
    started = time.perf_counter()
    try:
        numbers = progress(range(-(-count // size)), f"pack {name}")
        shards = [writer.write(folder, "train", f"train-{number:05d}", size) for number in numbers]
    except UserError as error:
        result["status"] = f"unsupported: {error}"
    else:
        Description(name, encoding, classes, {"train": shards}).write(folder)
        totals = {key: sum(asdict(shard)[key] for shard in shards) for key in ("samples", "bytes", "fixed_bytes")}
        result |= {**totals, "pack_s": time.perf_counter() - started}
    write_json(out / "pack.json", {"store": name, "encoding": encoding, **result})
