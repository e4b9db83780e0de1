"""The sources of images, and the one decoder.

A new kind of source is one module with the functions that protocol.py names, and one entry here.
"""

from dataclasses import dataclass

TAR_SUFFIXES = (".tar", ".tar.gz", ".tgz", ".tar.bz2", ".tbz2", ".tar.xz", ".txz", ".tar.zst")
_ARRAY_SUFFIXES = (".npy", ".npy.gz", ".npz", ".mat", "ubyte", "ubyte.gz")


@dataclass(frozen=True)
class SourceKind:
    """What planning needs to know of a kind of source without importing its library."""

    module: str
    title: str
    """As in "Read photos as ..."."""
    container: bool = True
    """The pictures lie inside it, so it need not be listed again to find that none has changed."""
    shards: tuple[str, ...] = ()
    """The suffixes of its files, if a folder or a pattern may name several. Its audit then reads them in order."""
    streams: bool = False
    """Its stock reader reads from end to end, so the benchmark's sample consists of runs of neighbours."""
    row_groups: bool = False
    """A picture cannot be read without its neighbours. Its `open_reader` also takes the rows that will be read."""
    unpacks: bool = False
    """Its listing may keep an unpacked copy of a file that cannot be read by range."""


# The first that recognises a path reads it.
SOURCES = {
    "parquet": SourceKind(
        "columnar", "Parquet or Arrow", shards=(".parquet", ".parq", ".arrow"), streams=True, row_groups=True
    ),
    "webdataset": SourceKind("webdataset_tars", "WebDataset", shards=TAR_SUFFIXES, streams=True, unpacks=True),
    "archive": SourceKind("archive", "an archive of folders", shards=(*TAR_SUFFIXES, ".zip"), unpacks=True),
    "arrays": SourceKind("arrays", "arrays", shards=_ARRAY_SUFFIXES, unpacks=True),
    "folder": SourceKind("folder", "a folder", container=False),
    "ffcv": SourceKind("ffcv_file", "an FFCV file"),
    "hdf5": SourceKind("hdf5_file", "an HDF5 file"),
    "coco": SourceKind("coco", "COCO JSON", container=False),
    "table": SourceKind("table", "a table of paths", container=False),
}
