from typing import Any

from feedbench.studies.layouts.choices import FileForm
from feedbench.studies.layouts.writing import Writers, write_layout
from feedbench.terminal import progress
from feedbench.workflow.members import running_together

snakemake: Any

with running_together(snakemake, FileForm, copies=False) as job, Writers() as writers:
    for file in progress(job.waiting, "write"):
        with file.result() as (out, notes):
            notes.add(write_layout(file.settings, data=file.input("data"), out=out, writers=writers))
