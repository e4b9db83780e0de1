"""Puts into words what the decoder had to assume about the values of some pictures."""

from collections import defaultdict
from collections.abc import Iterable, Iterator

from feedbench.loading.pictures.values import ALPHA, DEPTHS, FLOATS, ORDER
from feedbench.units import counted


def pixel_warnings(paths: Iterable[str], assumed: Iterable[str]) -> Iterator[str]:
    """`assumed` holds each picture's `Picture.assumed`. One dark picture among bright ones is no reason to warn."""
    pictures: dict[str, list[str]] = defaultdict(list)
    for path, joined in zip(paths, assumed, strict=True):
        for name in joined.split("; ") if joined else ():
            pictures[name].append(path)

    def named(found: list[str]) -> str:
        return f"{counted(len(found), 'picture')}, such as {found[0]}"

    depths = {bits: pictures[f"{bits} of 16 bits"] for bits in DEPTHS}
    shallow = [bits for bits in DEPTHS[:-1] if depths[bits]]
    if len(dark := [path for bits in shallow for path in depths[bits]]) > len(depths[16]):
        yield (
            f"At most {shallow[-1]} of 16 bits are used in {named(dark)}. White is assumed to be 65,535, so they come "
            f"out dark. Set source.range to their black and white, as in [0, {2 ** shallow[-1] - 1}]."
        )
    if found := pictures[FLOATS]:
        yield (
            f"Floats are assumed to run from 0 to 255 in {named(found)}, but from 0 to 1 in any picture whose values "
            "end at 1. Set source.range, as in [0, 255], to read all alike."
        )
    if found := pictures[ALPHA]:
        yield (
            f"The fourth band is assumed to be alpha in {named(found)}, and fades most of their pixels toward white. "
            "If it is infrared or depth, set source.alpha to false, which drops it; true ends this warning."
        )
    if found := pictures[ORDER]:
        yield (
            f"The first three bands are assumed to be red, green and blue in {named(found)}, whose TIFF tags name no "
            "colours. Check them in fig_contact_sheet, and save the files as RGB to settle it."
        )
