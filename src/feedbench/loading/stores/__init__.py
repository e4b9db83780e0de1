"""The containers. A new store is one module with a `STORE` (see protocol.py) and one line here."""

from dataclasses import dataclass
from importlib import import_module
from typing import TYPE_CHECKING

from feedbench.loading.engines import ENGINES, Access

if TYPE_CHECKING:
    from feedbench.loading.stores.protocol import Store


@dataclass(frozen=True)
class StoreKind:
    """What planning needs to know of a store without importing its library."""

    suffix: str
    libraries: tuple[str, ...] = ()
    access: Access = "indexed"
    one_file: bool = False
    formats: tuple[str, ...] | None = None
    """The only image formats that it can hold. Other pictures are stored as raw pixels."""

    @property
    def streams(self) -> bool:
        return self.access == "stream"

    @property
    def engines(self) -> tuple[str, ...]:
        """Those that read it, with the simplest last. Candidates are planned in this order, which digests cover."""
        return tuple(name for name in reversed(ENGINES) if self.access in ENGINES[name].reads)


# Simplest first: this order breaks ties.
STORES = {
    "folder": StoreKind(""),
    "hdf5_packed": StoreKind(".h5", ("h5py",)),
    "lmdb": StoreKind(".lmdb", ("lmdb",)),
    "hdf5": StoreKind(".h5", ("h5py",)),
    "pytables": StoreKind(".h5", ("tables",)),
    "parquet": StoreKind(".parquet", ("pyarrow",), access="stream"),
    "webdataset": StoreKind(".tar", ("webdataset",), access="stream"),
    "ffcv": StoreKind(".ffcv", access="ffcv", one_file=True, formats=("jpg", "ppm")),
}


def load_store(name: str) -> "Store":
    store: Store = import_module(f"feedbench.loading.stores.{name}").STORE
    return store
