"""Profiles the model and the selection of gradients."""

from collections import defaultdict
from functools import partial
from pathlib import Path
from typing import Any

import pandas as pd

from feedbench.files import write_json
from feedbench.fitting.sparsity import fit_selection
from feedbench.measuring.hardware import provenance
from feedbench.measuring.processes import run_fresh
from feedbench.measuring.ranks import run_ranks
from feedbench.notes import Notes
from feedbench.studies.network.entry_points import profile_model
from feedbench.studies.network.layers import LAYER_COLUMNS
from feedbench.studies.network.settings import GradientSettings
from feedbench.studies.workload.fallback import note_fallback
from feedbench.tables.results import write_table

SELECTION_COLUMNS = ["method", "density", "achieved_density", "energy_kept", "seconds"]


def profile_gradients(settings: GradientSettings, *, out: Path, machine: str) -> Notes:
    """Writes profile.json, layers.csv, topk.csv and selection.csv. After a failure they hold what was finished."""
    notes, call = Notes(), partial(profile_model, settings)
    if settings.side_by_side:
        outcome = run_ranks(call, max(settings.side_by_side), timeout_s=settings.timeout_s, threads=settings.threads)
    else:
        outcome = run_fresh(call, timeout_s=settings.timeout_s, threads=settings.threads)
    found: dict[str, list[Any]] = defaultdict(list)
    for kind, value in outcome.values:
        found[kind] += value if isinstance(value, list) else [value]
    for warning in found["warning"]:
        notes.warn(warning)
    if outcome.status != "ok":
        cure = " Lower network.batch_size." if "memory" in outcome.status.lower() else ""
        notes.warn(f"The gradients could not be profiled: {outcome.status.rstrip('.')}.{cure}")
        notes.failed = True

    device = found["device"][0] if found["device"] else None
    if device:
        note_fallback(notes, "the gradient profile", planned_gpu=settings.gpu, used_gpu=not device.startswith("CPU"))
    facts = {"device": device, **provenance(machine, out, ["torch"])}
    top_k = pd.DataFrame(found["top_k"], columns=["values", "seconds"])
    constant, error = fit_selection(top_k["values"].tolist(), top_k["seconds"].tolist()) if len(top_k) else (None, None)
    write_table(top_k.assign(constant_s=constant, fit_error=error, **facts), out / "topk.csv")
    layers = pd.DataFrame(found["layers"], columns=LAYER_COLUMNS)
    write_table(layers.assign(batch_size=settings.batch_size, **facts), out / "layers.csv")
    selection = pd.DataFrame(found["selection"], columns=SELECTION_COLUMNS)
    write_table(selection.assign(**facts), out / "selection.csv")
    summary = {"device": device, "status": outcome.status, "slowdowns": found["slowdowns"]}
    write_json(out / "profile.json", summary | {"topk_constant": constant, "topk_error": error})
    return notes
