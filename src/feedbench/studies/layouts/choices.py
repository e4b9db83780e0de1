"""What the study chooses between: libraries, layouts, codecs and ways of reading."""

from dataclasses import dataclass
from typing import Literal, get_args

LibraryName = Literal["pytables", "h5py"]
Layout = Literal["single_array", "node_per_sample", "group_per_sample"]
Codec = Literal["none", "zlib", "gzip", "bzip2", "lzf", "blosc", "blosc:lz4", "blosc:zstd", "blosc2"]
Pattern = Literal["whole", "sequential", "iterate", "walk", "buffered", "random", "random_path"]

LIBRARIES: tuple[LibraryName, ...] = get_args(LibraryName)
LAYOUTS: tuple[Layout, ...] = get_args(Layout)
PATTERNS: tuple[Pattern, ...] = get_args(Pattern)
CODECS: dict[str, tuple[Codec, ...]] = {
    "pytables": ("none", "zlib", "bzip2", "blosc", "blosc2", "blosc:lz4", "blosc:zstd"),
    "h5py": ("none", "gzip", "lzf", "blosc", "blosc:lz4", "blosc:zstd"),
}
WITHOUT_LEVELS = ("none", "lzf")
DISTRIBUTIONS = {"pytables": ("tables", "numpy"), "h5py": ("h5py", "hdf5plugin", "numpy")}
# What a reader wants, and the patterns that deliver it.
GOALS = {
    "whole": ("whole",),
    "sequential": ("sequential", "iterate", "walk", "buffered"),
    "random": ("random", "random_path"),
}
INPUT, OUTPUT = "/raw/input", "/raw/output"
# The path of a sample's array below INPUT and of its label below OUTPUT, with the sample's number for {0}.
NODE_NAMES = {
    "node_per_sample": ("m_{0}_0", "t_{0}_0"),
    "group_per_sample": ("example{0}/m_{0}_0", "target{0}/t_{0}_0"),
}
# What HDF5 adds to each sample that has nodes of its own, at most.
NODE_BYTES = 7000
_SAME_FILTER: dict[str, Codec] = {"zlib": "gzip", "gzip": "zlib"}


def codec_in(library: str, codec: Codec) -> Codec | None:
    """The library's own name for the codec, or None if it lacks it."""
    return next((name for name in (codec, _SAME_FILTER.get(codec)) if name in CODECS[library]), None)


def applies(pattern: str, layout: str) -> bool:
    return pattern != "walk" if layout == "single_array" else pattern not in ("whole", "buffered")


@dataclass(frozen=True)
class FileForm:
    """How one file is written."""

    library: str
    layout: str
    codec: str = "none"
    level: int | None = None
    chunk_rows: int | str = "auto"
    attributes: bool = True
    """Whether PyTables puts its own attributes on each node."""

    @property
    def name(self) -> str:
        parts = (self.library, self.layout, self.codec, self.level, self.chunk_rows)
        return "-".join(str(part) for part in parts if part is not None)
