"""Makes the one set of samples that every written file holds: `arrays.npy`, `labels.npy` and `data.json`."""

from pathlib import Path

import numpy as np
from PIL import Image

from feedbench.errors import UserError
from feedbench.files import require_free_space, write_json
from feedbench.preparing.sample import read_sample
from feedbench.preparing.sources.decoder import map_pictures
from feedbench.preparing.sources.protocol import BrokenImageError
from feedbench.studies.layouts.array_files import read_rows
from feedbench.studies.layouts.pairing import Found, find_pairs
from feedbench.workflow.generated import Job


def _save(job: Job, arrays: np.ndarray, labels: np.ndarray, share: float, origin: str) -> None:
    """`share` is the part of the real dataset that these samples are."""
    require_free_space(job.out, arrays.nbytes + labels.nbytes, "the layout study's copy of the arrays")
    np.save(job.out / "arrays.npy", arrays)
    np.save(job.out / "labels.npy", labels)
    write_json(job.out / "data.json", {"share": share, "origin": origin})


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


def gather_arrays(job: Job) -> None:
    found, count = find_pairs([Path(path) for path in job.settings["paths"]]), job.settings["count"]
    arrays, labels = draw_rows(found, count, job.settings["seed"])
    if found.pairs[0].labels is None:
        job.warn(f"{found.pairs[0].arrays} comes without labels, so the layout study labels each sample by its number.")
    _save(job, arrays, labels, count / found.count, "" if count == found.count else f"drawn from {found.count:,}")


def _thumbnails(pixels: np.ndarray, side: int, count: int, seed: list[int]) -> list[np.ndarray]:
    """The whole picture, then seeded cuts, since exact copies would flatter the codecs."""
    picture, random = Image.fromarray(pixels), np.random.default_rng(seed)
    reduced = picture.resize((4 * side, 4 * side), Image.Resampling.BILINEAR, reducing_gap=2)
    margins = random.uniform(0, side, (count, 4)) * (np.arange(count) > 0)[:, None]
    boxes = [(left, top, 4 * side - right, 4 * side - bottom) for left, top, right, bottom in margins]
    return [np.asarray(reduced.resize((side, side), Image.Resampling.BILINEAR, box)) for box in boxes]


def make_thumbnails(job: Job) -> None:
    rows, facts = read_sample(job.input("sample"))
    count, side, seed = (job.settings[key] for key in ("count", "side", "seed"))
    rows = rows.head(count)
    each = -(-count // len(rows))
    indices = iter(rows["index"])
    made = []
    for pixels in map_pictures(facts.source, rows, lambda _, picture: picture.pixels, job.threads):
        if isinstance(pixels, BrokenImageError):
            raise UserError(f"{facts.source.path}: a sampled image changed during this run ({pixels}); run again.")
        made.append(_thumbnails(pixels, side, each, [seed, next(indices)]))
    arrays = np.stack(made, axis=1).reshape(-1, side, side, 3)[:count]
    # Thumbnails stand in for a dataset that is far larger than any chunk cache.
    _save(job, arrays, np.tile(rows["class_id"].to_numpy(np.int64), each)[:count], 0, "thumbnails")
