from typing import Any

from feedbench.workflow.generated import run_task

snakemake: Any

run_task(snakemake.params.stage, snakemake.wildcards.key, snakemake.threads)
