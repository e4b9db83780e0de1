"""The settings of the stages that convert the benchmark sample."""

from dataclasses import dataclass

CORRECTED = "corrected"
"""The folder, beside the baseline's references, of those for a loader that reads in place."""
FILES = "files.npz"
"""The arguments of `open_files`."""


@dataclass(frozen=True)
class PartSettings:
    """The rows of the sample from `start` up to `stop`, in one encoding."""

    encoding: str
    start: int
    stop: int
    seed: int
    """Chooses the pictures that a mixed encoding stores as JPEG."""


@dataclass(frozen=True)
class WriteOptions:
    """Each is set only for the stores that it concerns, so that changing it rewrites no other."""

    compression: str | None = None


@dataclass(frozen=True)
class PackSettings:
    store: str
    encoding: str
    options: WriteOptions


@dataclass(frozen=True)
class MissingStore:
    """A store that could not be written in this encoding, with the reason as its status."""

    store: str
    encoding: str
    status: str


@dataclass(frozen=True)
class StoreTableSettings:
    missing: list[MissingStore]
    demo: bool
