"""`InProcess`, with the training and network studies planned too."""

from contextlib import chdir
from dataclasses import replace

from in_process import InProcess

from feedbench.workflow.planning.network import plan_network
from feedbench.workflow.planning.training import plan_training


class StudiesInProcess(InProcess):
    makes_the_demo = False

    def __init__(self, folder, gpus=0, **config):
        super().__init__(folder, **config)
        self.plan.site = replace(self.plan.site, gpus=gpus)
        with chdir(self.folder):
            plan_training(self.plan)
            plan_network(self.plan)
            for task in self.plan.tasks:
                self.plan.settle(task)
