"""The job that profiles the model and the selection of gradients."""

from collections import defaultdict
from typing import Any

import pandas as pd

from feedbench.files import write_json
from feedbench.fitting.sparsity import fit_selection
from feedbench.measuring.hardware import provenance
from feedbench.measuring.processes import run_fresh
from feedbench.studies.network.layers import LAYER_COLUMNS
from feedbench.studies.network.loopback import run_ranks
from feedbench.tables.results import write_table
from feedbench.workflow.generated import Job

SELECTION_COLUMNS = ["method", "density", "achieved_density", "energy_kept", "seconds"]


def profile_gradients(job: Job) -> None:
    """Writes profile.json, layers.csv, topk.csv and selection.csv. After a failure they hold what was finished."""
    settings = job.settings
    options = {"log": job.log, **{key: settings[key] for key in ("timeout_s", "threads")}}
    if counts := settings["company"]:
        outcome = run_ranks("feedbench.studies.network.gradients:profile_in_company", max(counts), settings, **options)
    else:
        outcome = run_fresh("feedbench.studies.network.gradients:profile", settings, **options)
    found: dict[str, list[Any]] = defaultdict(list)
    for kind, value in outcome.values:
        found[kind] += value if isinstance(value, list) else [value]
    for warning in found["warning"]:
        job.warn(warning)
    if outcome.status != "ok":
        cure = " Lower network.batch_size." if "memory" in outcome.status.lower() else ""
        job.warn(f"The gradients could not be profiled: {outcome.status.rstrip('.')}.{cure}")
        job.retry_next_run()

    device = found["device"][0] if found["device"] else None
    facts = {"device": device, **provenance(job.site.machine, job.out, ["torch"])}
    top_k = pd.DataFrame(found["top_k"], columns=["values", "seconds"])
    constant, error = fit_selection(top_k["values"].tolist(), top_k["seconds"].tolist()) if len(top_k) else (None, None)
    write_table(top_k.assign(constant_s=constant, fit_error=error, **facts), job.out / "topk.csv")
    layers = pd.DataFrame(found["layers"], columns=LAYER_COLUMNS)
    write_table(layers.assign(batch_size=settings["batch_size"], **facts), job.out / "layers.csv")
    selection = pd.DataFrame(found["selection"], columns=SELECTION_COLUMNS)
    write_table(selection.assign(**facts), job.out / "selection.csv")
    summary = {"device": device, "status": outcome.status, "topk_constant": constant, "slowdowns": found["slowdowns"]}
    write_json(job.out / "profile.json", summary)
