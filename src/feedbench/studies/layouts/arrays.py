"""Makes the one set of samples that every written file holds: `arrays.npy`, `labels.npy` and `data.json`."""

from pathlib import Path

import numpy as np
from PIL import Image

from feedbench.errors import UserError
from feedbench.files import require_free_space, write_json
from feedbench.loading.pictures.formats import BrokenImageError
from feedbench.notes import Notes
from feedbench.preparing.sample import read_sample
from feedbench.preparing.sources.array_files import read_rows
from feedbench.preparing.sources.pictures import map_pictures
from feedbench.studies.layouts.pairing import Found, find_pairs
from feedbench.studies.layouts.settings import ArraySettings, ThumbnailSettings


def _save(out: Path, arrays: np.ndarray, labels: np.ndarray, share: float, origin: str) -> None:
    """`share` is the part of the real dataset that these samples are."""
    require_free_space(out, arrays.nbytes + labels.nbytes, "the layout study's copy of the arrays")
    np.save(out / "arrays.npy", arrays)
    np.save(out / "labels.npy", labels)
    write_json(out / "data.json", {"share": share, "origin": origin})


def draw_rows(found: Found, count: int, seed: int) -> tuple[np.ndarray, np.ndarray]:
    """A seeded sample in the source's order. Names become class numbers, and missing labels the sample's number."""
    chosen = np.sort(np.random.default_rng(seed).choice(found.count, count, replace=False))
    arrays, labels, start = [], [], 0
    for pair in found.pairs:
        stop = start + pair.arrays.shape[0]
        rows = chosen[(start <= chosen) & (chosen < stop)]
        arrays.append(read_rows(pair.arrays, rows - start))
        labels.append(read_rows(pair.labels, rows - start) if pair.labels else rows)
        start = stop
    joined = np.concatenate(labels)
    if joined.dtype.kind in "SU":
        joined = np.unique(joined, return_inverse=True)[1].reshape(joined.shape)
    return np.concatenate(arrays), joined


def gather_arrays(settings: ArraySettings, out: Path) -> Notes:
    found, count, notes = find_pairs(settings.paths), settings.count, Notes()
    arrays, labels = draw_rows(found, count, settings.seed)
    if found.pairs[0].labels is None:
        notes.warn(
            f"{found.pairs[0].arrays} comes without labels, so the layout study labels each sample by its number."
        )
    _save(out, arrays, labels, count / found.count, "" if count == found.count else f"drawn from {found.count:,}")
    return notes


def _thumbnails(pixels: np.ndarray, side: int, count: int, seed: list[int]) -> list[np.ndarray]:
    """The whole picture, then seeded cuts, since exact copies would flatter the codecs."""
    picture, random = Image.fromarray(pixels), np.random.default_rng(seed)
    reduced = picture.resize((4 * side, 4 * side), Image.Resampling.BILINEAR, reducing_gap=2)
    margins = random.uniform(0, side, (count, 4)) * (np.arange(count) > 0)[:, None]
    boxes = [(left, top, 4 * side - right, 4 * side - bottom) for left, top, right, bottom in margins]
    return [np.asarray(reduced.resize((side, side), Image.Resampling.BILINEAR, box)) for box in boxes]


def make_thumbnails(settings: ThumbnailSettings, sample: Path, out: Path, threads: int) -> None:
    rows, facts = read_sample(sample)
    count, side, seed = settings.count, settings.side, settings.seed
    rows = rows.head(count)
    each = -(-count // len(rows))
    indices = iter(rows["index"])
    made = []
    for pixels in map_pictures(facts.source, rows, lambda _, picture: picture.pixels, threads):
        if isinstance(pixels, BrokenImageError):
            raise UserError(f"{facts.source.path}: a sampled image changed during this run ({pixels}); run again.")
        made.append(_thumbnails(pixels, side, each, [seed, next(indices)]))
    arrays = np.stack(made, axis=1).reshape(-1, side, side, 3)[:count]
    # Thumbnails stand in for a dataset that is far larger than any chunk cache.
    _save(out, arrays, np.tile(rows["class_id"].to_numpy(np.int64), each)[:count], 0, "thumbnails")
