# feedbench: how to keep the accelerators fed. Start at README.md; docs/architecture.md explains these rules.

from pathlib import Path

from snakemake.utils import min_version

from feedbench.workflow.view import EXPORT, REPORT, stamp_of
from feedbench.workflow.wiring import TARGETS, Wiring

min_version("9.27")


if Path("config/config.yaml").exists():

    configfile: "config/config.yaml"


ENVIRONMENT = str(workflow.current_basedir.join("envs/feedbench.yaml"))
wiring = Wiring(workflow, config, checkpoints, Path(ENVIRONMENT))
plan = wiring.plan


rule all:
    default_target: True
    input:
        f"{plan.view}/{REPORT}",
        wiring.target(*plan.default_targets),


include: "rules/tasks.smk"
include: "rules/view.smk"
include: "rules/targets.smk"


onstart:
    wiring.on_start()


onsuccess:
    wiring.on_success()


onerror:
    wiring.on_error()
