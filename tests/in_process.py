"""Plans the dataset's stages and the export as the Snakefile does, and runs their tasks in this process."""

from contextlib import chdir
from pathlib import Path

import numpy as np
from scheduler import run_script

from feedbench.files import read_json
from feedbench.preparing.sample import read_sample
from feedbench.tables.results import read_table
from feedbench.workflow.config import load_config
from feedbench.workflow.outcomes import warnings_of
from feedbench.workflow.plan import Plan
from feedbench.workflow.planner import Site, closure, needs_of
from feedbench.workflow.planning.annotations import plan_annotations
from feedbench.workflow.planning.dataset import plan_dataset, plan_sample
from feedbench.workflow.planning.export import plan_export


class InProcess:
    """A task runs when one of its files is first asked for."""

    makes_the_demo = True

    def __init__(self, folder, **config):
        self.folder, self.ran = Path(folder), []
        self.folder.mkdir(parents=True, exist_ok=True)
        with chdir(self.folder):
            self.plan = Plan(load_config(config), Site("test", 2, 0, 2**33))
            self.dataset = plan_dataset(self.plan) if self.makes_the_demo or not self.plan.config.demo else None
            self.filtered = plan_annotations(self.plan, self.dataset)

    def make(self, task):
        with chdir(self.folder):
            for each in closure([task]):
                if not each.marker.exists():
                    run_script(each)
                    self.ran.append(each.stage)
        return self.folder / task.out

    def path(self, name):
        return self.make(self.plan.published[name].task) / Path(name).name

    def table(self, name, text=("path", "label", "split", "worker_id", "reason")):
        return read_table(self.path(f"tables/{name}"), text)

    def indices(self, name):
        return np.load(self.path(name)).tolist()

    def warnings(self, name):
        self.path(name)
        with chdir(self.folder):
            return "\n".join(self.plan.notices + warnings_of([self.plan.published[name].task]))

    def export(self):
        """The folder of the export, whose store and encoding the config must name."""
        with chdir(self.folder):
            plan_export(self.plan, self.dataset, self.filtered, None, None)
            self.plan.settle(self.plan.export)
            (choice,) = needs_of(self.plan.export)["choice"]
        self.make(choice)
        return self.folder / read_json(self.make(self.plan.export) / "export.json")["folder"]

    def sample(self):
        with chdir(self.folder):
            task = plan_sample(self.plan, self.dataset, self.filtered).task
        return read_sample(self.make(task))
