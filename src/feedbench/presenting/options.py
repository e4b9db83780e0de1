"""The options of recommendation.json as a reader sees them, alike in the terminal and in the report."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from feedbench.studies.loaders.trial import label
from feedbench.units import format_bytes

WATCH_LINE = 'for batch in feedbench.watch(loader, "steps.json"):'
WATCH_KEY = "'training={logs: steps.json}'"


@dataclass(frozen=True)
class ShownOption:
    rung: str
    title: str
    recommended: bool
    encoding: str
    form: str
    rate: str
    speedup: str
    utilisation: float
    cores: str
    disk: str
    detail: str
    fidelity: list[str]
    """The other measures of quality."""
    remark: str
    """Why it could not be recommended, whatever the demand."""


def _shown(option: Mapping[str, Any]) -> ShownOption:
    quality, baseline, lossless = option["quality"], option["rung"] == "tune", option["lossless"]
    cores, gain, detail = option["cores_needed_per_accelerator"], option["speedup"], quality["detail_kept"]
    fidelity = [f"PSNR {quality['psnr']:.0f} dB"] if quality["psnr"] else []
    fidelity += [f"{quality['agreement']:.0%} same predictions"] if quality["agreement"] is not None else []
    remark = "" if baseline or option["gain_confirmed"] or not gain else "no confirmed gain"
    return ShownOption(
        rung=option["rung"],
        title=option["title"],
        recommended=option["recommended"],
        encoding=option["encoding"],
        form=label(option["store"], option["encoding"], option["engine"]),
        rate=f"{option['samples_per_s']:,.0f}" + " cold" * (option["page_cache"] == "cold"),
        speedup=f"{gain:.1f}" if gain and not baseline else "",
        utilisation=option["utilisation"],
        cores="none do" if cores is None else f"{cores:g}",
        disk=format_bytes(option["whole_bytes"]),
        detail="all" if lossless else "" if detail is None else f"{detail:.0%}",
        fidelity=[] if lossless else fidelity,
        remark=remark if option["within_limits"] else "beyond your limits",
    )


def shown_options(answer: Mapping[str, Any]) -> list[ShownOption]:
    return [_shown(option) for option in answer["options"]]


def in_place_line(answer: Mapping[str, Any], view: Path) -> tuple[str, Path]:
    """The call that reads the source as it was measured, and the file of the target `in_place` that it needs."""
    given = {"batch_size": answer["batch_size"], **answer["arguments"]}
    given |= {"engine": answer["engine"]} if answer["engine"] != "threads" else {}
    arguments = [f"{name}={value!r}" for name, value in given.items()]
    if answer["folder"]:
        file = view.absolute() / "left_out.npy"
        arguments = [repr(answer["folder"]), *arguments, f"exclude=np.load({str(file)!r})"]
    else:
        file = view.absolute() / "files.npz"
        arguments = [f"feedbench.open_files(**np.load({str(file)!r}))", *arguments]
    return f"feedbench.open_loader({', '.join(arguments)})", file


def with_transform(line: str, transform: str | None) -> str:
    """Adds the measured transform to a line that calls `open_loader`, since the export itself knows of none."""
    calls = transform and "feedbench.open_loader(" in line and "transform=" not in line
    return f"{line.removesuffix(')')}, transform={transform!r})" if calls else line
