from typing import Any

from feedbench.presenting.figures.contact_sheet import fig_contact_sheet
from feedbench.workflow.drawing import drawing

snakemake: Any

with drawing(snakemake) as job:
    job.save(fig_contact_sheet(contact_sheet_parquet=job.input("contact_sheet")))
