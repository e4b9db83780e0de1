"""Compares encodings of a folder in this process."""

from contextlib import chdir

from in_process import InProcess

from feedbench.tables.results import read_table
from feedbench.workflow.planning.advice import plan_quality
from feedbench.workflow.planning.convert import plan_conversion
from feedbench.workflow.planning.dataset import plan_sample


def compared(images, folder, encodings, size=224, probe_model=None):
    """quality.csv, and the folder that holds it."""
    loaders = {"stores": ["folder"], "encodings": encodings, "size": size}
    run = InProcess(folder / "work", images=images, loaders=loaders, advice={"probe_model": probe_model})
    with chdir(run.folder):
        sample = plan_sample(run.plan, run.dataset, run.filtered)
        plan_conversion(run.plan, sample)
        task = plan_quality(run.plan, sample.task, None)
    out = run.make(task)
    return read_table(out / "quality.csv"), out
