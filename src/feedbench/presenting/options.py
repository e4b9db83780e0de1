"""The options of recommendation.json as a reader sees them, alike in the terminal and in the report."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from feedbench.studies.loaders.trial import IN_PLACE, USER, label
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


def _names_code(value: Any) -> bool:
    return any(view.get("transform") for view in value) if isinstance(value, list) else ":" in value


def in_place_file(answer: Mapping[str, Any], view: Path) -> Path:
    """What the target `in_place` writes for the loader."""
    return view.absolute() / ("left_out.npy" if answer["folder"] else "files.npz")


def own_augmentation(answer: Mapping[str, Any]) -> tuple[str, ...]:
    """The argument that brings along the augmentation of the user's own loader, and what it means; or nothing."""
    named = answer["arguments"].keys() & {"transform", "recipe"}
    if named or not answer["baseline"] or answer["baseline"]["engine"] != USER:
        return ()
    if answer["recipe"]:
        return "recipe=transform", "transform is the one that your Dataset has"
    return (
        "transform=augment",
        "augment is your steps after the crop, from one uint8 tensor (3, height, width) to another",
    )


def opening_lines(answer: Mapping[str, Any], view: Path) -> list[str]:
    """Python that opens the recommended loader, as it was measured."""
    given = dict(answer["arguments"])
    if answer["decision"] == IN_PLACE:
        loaded = f"np.load({str(in_place_file(answer, view))!r})"
        first = (
            [repr(answer["folder"]), f"exclude={loaded}"] if answer["folder"] else [f"feedbench.open_files(**{loaded})"]
        )
        given = {"batch_size": answer["batch_size"], **given}
        given |= {"source": answer["source"]} if answer["folder"] and answer["source"] else {}
        given |= {"engine": answer["engine"]} if answer["engine"] != "threads" else {}
    else:
        # The export knows the rest, but names no code.
        first = [repr(str(view / "export"))]
        code = [key for key in given.keys() & {"transform", "recipe", "views"} if _names_code(given[key])]
        given = {key: value for key, value in given.items() if key in (*code, "fields")}
    arguments = [*first, *(f"{name}={value!r}" for name, value in given.items())]
    own = own_augmentation(answer)
    return [*(f"# {each}" for each in own[1:]), f"loader = feedbench.open_loader({', '.join([*arguments, *own[:1]])})"]
