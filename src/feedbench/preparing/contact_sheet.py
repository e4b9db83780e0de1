"""The stage that chooses the pictures of the contact sheet, and decodes them into thumbnails."""

import io
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from PIL import Image

from feedbench.errors import UserError
from feedbench.loading.pictures.decoder import Picture
from feedbench.loading.pictures.formats import BrokenImageError
from feedbench.loading.samples.targets import BOX_LABELS, BOXES, MASK
from feedbench.preparing.listing import read_listing, read_summary
from feedbench.preparing.sources.pictures import map_pictures
from feedbench.preparing.sources.protocol import Entry, Source
from feedbench.preparing.sources.targets import Annotated
from feedbench.tables.results import write_table

_PICTURES, _KINDS, _SIDE = 24, 8, 192
_KIND = ["format", "mode", "correction"]
_COLUMNS = ["index", "path", "label", "class_id", "split", "width", "height", *_KIND]


@dataclass(frozen=True)
class SheetSettings:
    source: Source


def choose_pictures(kept: pd.DataFrame) -> pd.DataFrame:
    """One of each kind of file, corrected ones first. Then the splits take turns, and within each the classes do."""
    rows = kept.sample(frac=1, random_state=0)
    kinds = rows.drop_duplicates(_KIND).sort_values("correction", ascending=False, kind="stable").head(_KINDS)
    rows = pd.concat([kinds, rows.drop(kinds.index)])
    for group in (["split", "class_id"], ["split"]):
        rows = rows.iloc[rows.groupby(group).cumcount().argsort(kind="stable")]
    return pd.concat([kinds, rows.drop(kinds.index)]).head(_PICTURES).sort_values("index")


def _thumbnail(box_classes: list[str], _: Entry, picture: Picture) -> bytes:
    image = Image.fromarray(picture.pixels)
    image.thumbnail((_SIDE, _SIDE))
    if isinstance(picture, Annotated):
        from feedbench.loading.showing import marked  # Only these need torch.

        targets = {} if picture.mask is None else {MASK: picture.mask.astype(np.int32)}
        targets |= {BOXES: picture.boxes.corners, BOX_LABELS: picture.boxes.labels} if picture.boxes else {}
        image = marked(image, image.width / picture.pixels.shape[1], targets, box_classes)
    image.save(content := io.BytesIO(), "PNG")
    return content.getvalue()


def gather_pictures(settings: SheetSettings, *, listing: Path, manifest: Path, out: Path) -> None:
    kept = pd.read_parquet(manifest / "manifest.parquet", columns=_COLUMNS, filters=[("status", "==", "kept")])
    chosen = choose_pictures(kept)
    rows = read_listing(listing).iloc[chosen["index"].to_numpy()]
    thumbnail = partial(_thumbnail, read_summary(listing).box_classes)
    thumbnails = list(map_pictures(settings.source, rows, thumbnail)) if len(rows) else []
    for path, result in zip(rows["path"], thumbnails, strict=True):
        if isinstance(result, BrokenImageError):
            raise UserError(f"{settings.source.path}: {path} is no longer readable ({result}); run again.")
    write_table(chosen.assign(png=pd.Series(thumbnails, chosen.index, object)), out / "contact_sheet.parquet")
