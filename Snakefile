# feedbench: how to keep the accelerators fed. Start at README.md; docs/reference/architecture.md explains these rules.

from pathlib import Path

from snakemake.utils import min_version

from feedbench.workflow.resources import SHARED_MACHINE, SMALL, all_cores, planned_cores, whole_machine
from feedbench.workflow.view import EXPORT, REPORT, stamp_of
from feedbench.workflow.wiring import Wiring

min_version("9.27")


if Path("config/config.yaml").exists():

    configfile: "config/config.yaml"


ENVIRONMENT = str(workflow.current_basedir.join("envs/feedbench.yaml"))
wiring = Wiring(workflow, config, checkpoints, Path(ENVIRONMENT))
plan, needs, shown = wiring.plan, wiring.needs, wiring.shown
VIEW, LOGS = plan.view, f"results/cache/logs/{plan.view.name}"
WHOLE_MACHINE = whole_machine(wiring.cluster)


rule all:
    """Makes the report, and all that it shows."""
    default_target: True
    input:
        f"{VIEW}/{REPORT}",
        wiring.target(*plan.default_targets),


include: "rules/dataset.smk"
include: "rules/pictures.smk"
include: "rules/annotations.smk"
include: "rules/convert.smk"
include: "rules/loaders.smk"
include: "rules/layouts.smk"
include: "rules/training.smk"
include: "rules/network.smk"
include: "rules/bucket.smk"
include: "rules/advice.smk"
include: "rules/export.smk"
include: "rules/figures.smk"
include: "rules/view.smk"
include: "rules/targets.smk"


wiring.connect()


onstart:
    wiring.on_start()


onsuccess:
    wiring.on_success()


onerror:
    wiring.on_error()
