"""Records from the fields of an FFCV file."""

import numpy as np

from feedbench.errors import UserError
from feedbench.loading.folders.rules import MAX_IMAGES
from feedbench.preparing.annotations.records import Records, Request, as_rows
from feedbench.preparing.sources.config import RECORD_COLUMNS
from feedbench.preparing.sources.ffcv_file import label_field
from feedbench.preparing.sources.ffcv_layout import read_layout
from feedbench.preparing.sources.ffcv_values import read_values


def read_records(request: Request) -> Records:
    layout, fields = read_layout(request.path), []
    if layout.count > MAX_IMAGES:
        raise UserError(f"{request.path}: more than {MAX_IMAGES:,} samples, which is the limit; give a part of them.")
    for name, aliases in RECORD_COLUMNS.items():
        names = (request.columns[name],) if name in request.columns else (name, *aliases)
        found = layout.find(*names)
        if found is None:
            raise layout.missing(names[0], f"filter.columns.{name}")
        fields.append(found)
    label = label_field(layout, request.columns.get("label"), "filter.columns.label")
    (selected, time_ms, *labels), texts = read_values(layout, fields[:2] + ([label] if label else []), fields[2:])
    if (endless := np.isinf(time_ms)).any():
        raise layout.error(fields[1], int(endless.argmax()), "is infinite; expected milliseconds, or -1 for none")
    image = {"label": labels[0]} if labels else {}
    return Records(as_rows(selected == 1, time_ms, texts[0], texts[1], **image))
