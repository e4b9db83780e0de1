from pathlib import Path
from typing import Any

from feedbench.presenting.report.page import write_report
from feedbench.workflow.jobs import reporting
from feedbench.workflow.outcomes import report_contents

snakemake: Any

with reporting("report", Path(snakemake.log[0])):
    write_report(report_contents(Path(snakemake.input.stamp)), Path(snakemake.output[0]))
