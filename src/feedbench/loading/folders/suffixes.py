"""Which files count as images."""

import posixpath
import re

STOCK = (".jpg", ".jpeg", ".png", ".ppm", ".bmp", ".pgm", ".tif", ".tiff", ".webp")
"""Those that torchvision's ImageFolder lists."""
IMAGES = (*STOCK, ".gif", ".jfif", ".jpe", ".pbm", ".avif", ".jp2", ".heic", ".heif")
UNSUPPORTED = (
    *(".dcm", ".dicom", ".nii", ".nii.gz", ".npy", ".exr", ".hdr", ".psd", ".jxl", ".svg", ".fits"),
    *(".cr2", ".cr3", ".nef", ".arw", ".dng", ".raf", ".orf", ".rw2"),
)
"""Pictures that the decoder can only name. They are listed, so that the audit quarantines them."""
TABLES = (".csv", ".tsv", ".jsonl", ".json", ".txt", ".parquet")
DOCUMENTS = (*TABLES, ".xml", ".cls", ".md", ".yaml", ".yml", ".html", ".pdf", ".db", ".ini", ".py", ".ipynb", ".sh")
"""Nobody expects these to be samples."""
_SIGNATURES = (b"\xff\xd8\xff", b"\x89PNG", b"GIF87a", b"GIF89a", b"II*\0", b"MM\0*")
# Labels often lie beside the pictures, a file each, and opening them all would double the cost of listing.
TEXTS = (".xml", ".json", ".txt", ".cls")


def may_hold_labels(path: str) -> bool:
    """Whether a file of arrays is named as one that describes the pictures, and so is none of them."""
    return bool(
        re.search(r"(?i)(label|target|anno|meta|name|split|setid|(?<![a-z])y(?![a-z]))[^/]*\.(np[yz]|mat|h5)$", path)
    )


def starts_like_an_image(head: bytes) -> bool:
    return head.startswith(_SIGNATURES) or head[8:12] == b"WEBP"


def suffix_of(path: str) -> str:
    return posixpath.splitext(path)[1].lower()


def without_image_suffix(path: str) -> str:
    """The dot in an identifier such as `1.2.840` starts no suffix."""
    return path.rpartition(".")[0] if path.lower().endswith(IMAGES) else path
