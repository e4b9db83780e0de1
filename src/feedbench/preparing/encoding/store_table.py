"""The stage that writes tables/stores.csv, and scales each store from the sample to the whole dataset."""

from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path

import numpy as np
import pandas as pd

from feedbench.files import read_json
from feedbench.loading.encoding_names import parse_encoding
from feedbench.notes import Notes
from feedbench.preparing.encoding.settings import StoreTableSettings
from feedbench.tables.results import write_table
from feedbench.units import counted, format_bytes

_COLUMNS = ["store", "encoding", "samples", "bytes", "convert_s", "psnr_min", "psnr_median", "pixel_share"]


def list_stores(
    settings: StoreTableSettings, sample: Path, parts: Sequence[Path], packs: Sequence[Path], out: Path
) -> Notes:
    facts = read_json(sample / "sample.json")
    qualities: dict[str, list[dict[str, np.ndarray]]] = {}
    for file in (folder / "quality.npz" for folder in parts):
        if file.exists():
            with np.load(file) as quality:
                qualities.setdefault(str(quality["encoding"]), []).append(dict(quality))

    rows = []
    for pack in [read_json(folder / "pack.json") for folder in packs] + list(map(asdict, settings.missing)):
        if pack["status"] == "ok":
            own = qualities[pack["encoding"]]
            psnr, share = (np.concatenate([part[name] for part in own]) for name in ("psnr", "pixel_share"))
            seconds = pack["pack_s"] + sum(float(part["seconds"]) for part in own)
            by_count = facts["whole_count"] / facts["count"]
            # The source's size is known, and says more about an encoding that keeps its files than the count does.
            by_bytes = facts["whole_bytes"] / facts["bytes"]
            scale = by_bytes if parse_encoding(pack["encoding"]).keeps_files else by_count
            pack |= {
                "convert_s": seconds,
                "psnr_min": psnr.min(),
                "psnr_median": np.median(psnr),
                "pixel_share": np.median(share),
                "whole_bytes": round((pack["bytes"] - pack["fixed_bytes"]) * scale + pack["fixed_bytes"]),
                "whole_convert_s": seconds * by_count,
            }
        rows.append(pack)
    table = pd.DataFrame(rows).reindex(columns=[*_COLUMNS, "fixed_bytes", "whole_bytes", "whole_convert_s", "status"])
    table = table.astype(dict.fromkeys(("samples", "bytes", "fixed_bytes", "whole_bytes"), "Int64"))
    write_table(table.assign(demo=settings.demo), out / "stores.csv")
    previews = {name: own[0]["previews"] for name, own in qualities.items()}
    np.savez_compressed(out / "previews.npz", allow_pickle=False, **previews)

    sizes = table.dropna(subset="bytes").groupby("encoding", sort=False)["bytes"].min()
    listed = ", ".join(f"{name} {format_bytes(size)}" for name, size in sizes.items())
    notes = Notes()
    notes.say(
        f"Converted a sample of {counted(facts['count'], 'image')} out of {facts['whole_count']:,} "
        f"({format_bytes(facts['bytes'])}): {listed}."
    )
    return notes
