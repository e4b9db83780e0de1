"""What the report opens with: the ladder, crops from each rung, and the code to switch; and the loaders' finalists."""

import base64
import io
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from feedbench.presenting.figures.style import RUNG_COLOURS
from feedbench.presenting.options import (
    WATCH_KEY,
    WATCH_LINE,
    ShownOption,
    opening_lines,
    shown_options,
)
from feedbench.studies.advice.settings import AUGMENTED
from feedbench.studies.loaders.trial import IN_PLACE, SOURCE, label
from feedbench.tables.results import read_table

_NOT_MEASURED = "not measured"


def _png(pixels: np.ndarray) -> str:
    """Not JPEG, which would add a loss of its own to the one that is shown."""
    Image.fromarray(pixels).save(file := io.BytesIO(), "PNG")
    return base64.b64encode(file.getvalue()).decode()


def _crops(file: Path, options: list[ShownOption]) -> list[list[dict[str, Any]]]:
    """For each picture, its crop from each rung."""
    with np.load(file) as stored:
        crops = {each.rung: stored.get(SOURCE if each.rung == "tune" else each.encoding) for each in options}
    crops[IN_PLACE] = None  # They are those of the user's files.
    shown = [(each, pixels) for each in options if (pixels := crops[each.rung]) is not None]
    pictures = range(len(shown[0][1]) if len(shown) > 1 else 0)
    return [[{"option": each, "data": _png(pixels[picture])} for each, pixels in shown] for picture in pictures]


def _augmented(file: Path) -> list[str]:
    with np.load(file) as stored:
        return [_png(stored[name]) for name in stored if name.startswith(AUGMENTED)]


def _code(answer: Mapping[str, Any], view: Path) -> str:
    imports = "import feedbench" + "\nimport numpy as np" * (answer["decision"] == IN_PLACE)
    # The user's own recipe ends as their training loop wants it, and all else delivers bytes.
    own = answer["recipe"] and ":" in answer["arguments"].get("recipe", ":")
    moved = "to(device)" + ".float().div_(255)" * (not own)
    step = f"[view.{moved} for view in images]" if answer["views"] else f"images.{moved}"
    opened = "\n".join(opening_lines(answer, view))
    batch = "images, labels" + ", fields" * ("fields" in answer["arguments"])
    return (
        f"{imports}\n\n{opened}\n"
        f"for epoch in range(epochs):\n    loader.set_epoch(epoch)\n    for {batch} in loader:\n"
        f"        images = {step}"
    )


def opening(answer: Mapping[str, Any], view: Path) -> dict[str, Any]:
    options = shown_options(answer)
    return {
        "options": options,
        "colours": RUNG_COLOURS,
        "covers": answer["covers"],
        "crops": _crops(view / "tables/quality_crops.npz", options),
        "augmented": _augmented(view / "tables/quality_crops.npz"),
        "pipeline": answer["pipeline"],
        "cores": answer["node"]["cores"] or answer["measured_cores"],
        "measured_cores": answer["measured_cores"],
        "accelerators": answer["node"]["accelerators"],
        "watch": None if answer["demand"]["own"] else {"line": WATCH_LINE, "key": WATCH_KEY},
        "code": _code(answer, view) if answer["decision"] in (IN_PLACE, "convert") else None,
        "in_place": answer["decision"] == IN_PLACE,
    }


def finalists(ranking_csv: Path) -> list[dict[Any, Any]]:
    """`bar`, `low` and `high` are shares of the widest."""
    ranking = read_table(ranking_csv).query("stage == 'confirm'")
    most = ranking["samples_per_s"].max() * 1.1
    return [
        {
            **row,
            "name": label(row["store"], row["encoding"], row["engine"]),
            "baseline": row["store"] == SOURCE,
            **{
                key: min(1, np.nan_to_num(row[name] / most))
                for key, name in (("bar", "samples_per_s"), ("low", "low"), ("high", "high"))
            },
        }
        for row in ranking.to_dict("records")
    ]


def not_installed(loaders_csv: Path) -> list[str]:
    """A line for each optional library that is missing, with the command that adds it."""
    statuses = read_table(loaders_csv, ["status"])["status"].unique()
    return [each.removeprefix(_NOT_MEASURED).strip(": .") for each in statuses if each.startswith(_NOT_MEASURED)]
