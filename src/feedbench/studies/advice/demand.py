"""How many samples per second an accelerator wants, and how sure that is."""

from dataclasses import dataclass
from pathlib import Path

from feedbench.errors import UserError, nearest
from feedbench.files import read_json
from feedbench.studies.advice.settings import DemandSettings

# ResNet-50 in MLPerf Storage: a batch of 400 takes 0.435 s on an A100, and 0.224 s on an H100.
PRESETS = {"resnet50-a100": (920.0, "ResNet-50 on an A100"), "resnet50-h100": (1786.0, "ResNet-50 on an H100")}
_ON_CPU = ", timed on the CPU"


@dataclass(frozen=True)
class Demand:
    samples_per_s: float
    basis: str
    """measured, fitted or assumed."""
    source: str
    own: bool
    """The user gave it, or it comes from the user's own training study."""
    utilisation: float | None = None
    """Today's, if `feedbench.watch` measured it."""
    workers: int | None = None
    """Those of the loader that it watched."""

    @property
    def on_cpu(self) -> bool:
        return self.source.endswith(_ON_CPU)


def demand_of(settings: DemandSettings, training: Path | None) -> Demand:
    given = settings.demand
    if isinstance(given, int | float):
        return Demand(given, "assumed", "advice.demand", True)
    series = [each for each in read_json(training / "demand.json") if each["own"]] if training else []
    if given or not series:
        rate, name = PRESETS[given or "resnet50-a100"]
        return Demand(rate, "assumed", name, bool(given))
    networks = list(dict.fromkeys(each["network"] for each in series))
    if wanted := settings.network:
        if wanted not in networks:
            raise UserError(
                f'config key advice.network: the training study has no "{wanted}"; {nearest(wanted, networks)}'
            )
        series = [each for each in series if each["network"] == wanted]
    # A watched loop is the job itself, and a fitted series only what the model could do at its best.
    watched = [each for each in series if each.get("utilisation") is not None]
    best = max(watched or series, key=lambda each: each["samples_per_s"])
    where = _ON_CPU if best["device"] == "cpu" else ""
    choice = ", the fastest of your networks" if len({each["network"] for each in watched or series}) > 1 else ""
    source = f"your {'watched loop ' * bool(watched)}{best['network']}{choice}{where}"
    return Demand(best["samples_per_s"], best["basis"], source, True, best.get("utilisation"), best.get("workers"))
