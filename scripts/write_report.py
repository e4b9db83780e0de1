from pathlib import Path
from typing import Any

from feedbench.presenting.report.page import write_report
from feedbench.workflow.generated import reporting_errors

snakemake: Any

with reporting_errors("report", Path(snakemake.log[0])):
    write_report(Path(snakemake.input.stamp), Path(snakemake.output[0]))
