from pathlib import Path
from typing import Any

from feedbench.preparing.export.link import link_export
from feedbench.workflow.jobs import reporting

snakemake: Any

with reporting("export", Path(snakemake.log[0])):
    link_export(Path(snakemake.input.done[0]).with_name("out"), Path(snakemake.params.link))
    Path(snakemake.output[0]).touch()
