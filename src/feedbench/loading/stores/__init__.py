"""The containers. A new store is one module with a `STORE` (see protocol.py) and one line here."""

from dataclasses import dataclass
from importlib import import_module
from typing import TYPE_CHECKING, Literal

from feedbench.loading.extras import require_libraries

if TYPE_CHECKING:
    from feedbench.loading.stores.protocol import Store


Access = Literal["indexed", "stream", "ffcv", "litdata", "dali"]
"""How a store gives up its samples: by position, only from end to end, or to the reader of that name."""
MOST_OPEN_SHARDS = 512
"""For each split in each process. A stream has one open."""
CATALOGUE_BYTES_PER_SAMPLE = 72
"""What a rank holds for each sample: its row of the catalogue, its address and its place in the epoch's order."""


@dataclass(frozen=True)
class StoreKind:
    """What planning needs to know of a store without importing its library."""

    suffix: str
    libraries: tuple[str, ...] = ()
    access: Access = "indexed"
    one_file: bool = False
    """A split is one shard: a file, or a folder that is the container's own."""
    formats: tuple[str, ...] | None = None
    """The only image formats that it can hold. Other pictures are stored as raw pixels."""
    contiguous: bool = False
    """Each sample is one range of its shard's file, which `Store.extents` gives."""
    file_per_sample: bool = False
    also: Access | None = None
    """A second way to read it."""
    takes_many: bool = False
    """Its reader has a method `many`, which reads several positions far quicker than a call for each."""
    forkable: bool = True
    """Its library works in a process that was forked after it was used."""
    open_shard_bytes: int = 2**17
    """The memory that a process holds for an open shard of 8,192 samples, at most."""

    @property
    def streams(self) -> bool:
        return self.access in ("stream", "litdata")

    @property
    def ways(self) -> tuple[Access, ...]:
        return (self.access, self.also) if self.also else (self.access,)


# Simplest first: this order breaks ties.
STORES = {
    "folder": StoreKind("", file_per_sample=True, also="dali"),
    "hdf5_packed": StoreKind(".h5", ("h5py",), contiguous=True, open_shard_bytes=2**20),
    "lmdb": StoreKind(".lmdb", ("lmdb",)),
    "hdf5": StoreKind(".h5", ("h5py",), open_shard_bytes=2**21),
    "pytables": StoreKind(".h5", ("tables",), open_shard_bytes=2**22),
    "parquet": StoreKind(".parquet", ("pyarrow",), access="stream"),
    "webdataset": StoreKind(".tar", ("webdataset",), access="stream", contiguous=True, also="dali"),
    "ffcv": StoreKind(".ffcv", access="ffcv", one_file=True, formats=("jpg", "ppm"), contiguous=True),
    "lance": StoreKind(".lance", ("lance",), one_file=True, takes_many=True, forkable=False),
    "litdata": StoreKind(".litdata", ("litdata",), access="litdata", one_file=True),
}


def load_store(name: str) -> "Store":
    require_libraries(STORES[name].libraries)
    store: Store = import_module(f"feedbench.loading.stores.{name}").STORE
    return store
