"""The job that writes tables/stores.csv, and scales each store from the sample to the whole dataset."""

import numpy as np
import pandas as pd

from feedbench.files import read_json
from feedbench.tables.results import write_table
from feedbench.units import counted, format_bytes
from feedbench.workflow.generated import Job

_COLUMNS = ["store", "encoding", "samples", "bytes", "convert_s", "psnr_min", "psnr_median", "pixel_share"]


def list_stores(job: Job) -> None:
    facts = read_json(job.input("sample") / "sample.json")
    qualities: dict[str, list[dict[str, np.ndarray]]] = {}
    for file in (folder / "quality.npz" for folder in job.inputs("parts")):
        if file.exists():
            with np.load(file) as quality:
                qualities.setdefault(str(quality["encoding"]), []).append(dict(quality))

    rows = []
    for pack in [read_json(folder / "pack.json") for folder in job.inputs("packs")] + job.settings["missing"]:
        if pack["status"] == "ok":
            parts = qualities[pack["encoding"]]
            psnr, share = (np.concatenate([part[name] for part in parts]) for name in ("psnr", "pixel_share"))
            seconds = pack["pack_s"] + sum(float(part["seconds"]) for part in parts)
            by_count = facts["whole_count"] / facts["count"]
            # The source's size is known, and says more about `original` than the count does.
            scale = facts["whole_bytes"] / facts["bytes"] if pack["encoding"] == "original" else by_count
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
    write_table(table.assign(demo=job.settings["demo"]), job.out / "stores.csv")
    previews = {name: parts[0]["previews"] for name, parts in qualities.items()}
    np.savez_compressed(job.out / "previews.npz", allow_pickle=False, **previews)

    sizes = table.dropna(subset="bytes").groupby("encoding", sort=False)["bytes"].min()
    listed = ", ".join(f"{name} {format_bytes(size)}" for name, size in sizes.items())
    job.say(
        f"Converted a sample of {counted(facts['count'], 'image')} out of {facts['whole_count']:,} "
        f"({format_bytes(facts['bytes'])}): {listed}."
    )
