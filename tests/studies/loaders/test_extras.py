"""How the optional candidates are planned and advised on, whether or not they are installed here."""

from contextlib import chdir
from dataclasses import replace

import pandas as pd
import pytest
from in_process import InProcess

from feedbench.loading.extras import EXTRAS, install_hint
from feedbench.studies.advice.cautions import gpu_cautions
from feedbench.studies.loaders.settings import TableSettings
from feedbench.workflow.planner import cost_of, settings_of
from feedbench.workflow.planning import convert
from feedbench.workflow.planning.dataset import plan_sample
from feedbench.workflow.planning.loaders import plan_loaders


@pytest.fixture
def planned(images, tmp_path, monkeypatch):
    """The tasks, and the statuses of what is not measured."""

    def plan(installed, gpus=0, gpu_model="", **loaders):
        monkeypatch.setattr(convert, "library_version", lambda name: installed if name in EXTRAS else True)
        run = InProcess(tmp_path / "work", images=str(images), loaders=loaders)
        run.plan.site = replace(run.plan.site, gpus=gpus, gpu_model=gpu_model)
        with chdir(run.folder):
            study = plan_loaders(run.plan, plan_sample(run.plan, run.dataset, run.filtered))
            statuses = {each.status for each in settings_of(study.tables, TableSettings).missing}
            return {task.key: cost_of(task) for task in run.plan.tasks}, statuses

    return plan


def test_what_is_not_installed_gets_one_line_and_no_task(planned):
    tasks, statuses = planned(installed=False)
    assert not [key for key in tasks if any(name in key for name in EXTRAS)]
    assert {each for each in statuses if "FEEDBENCH_EXTRAS" in each} == {
        f"not measured: {install_hint(name)}" for name in EXTRAS
    }


def test_named_engines_get_no_store_that_only_another_reads(planned):
    tasks, _ = planned(installed=True, engines=["threads", "torch"])
    assert not [key for key in tasks if "litdata" in key or "dali" in key]


def test_dali_gpu_asks_for_a_gpu_and_is_cached_under_its_model(planned):
    assert "not measured: dali_gpu needs an NVIDIA GPU" in planned(installed=True)[1]
    first, second = (planned(installed=True, gpus=1, gpu_model=model)[0] for model in ("A100", "H100"))
    (on_gpu,), (on_cpu,) = ([key for key in first if f"-{name}-" in key] for name in ("dali_gpu", "dali"))
    assert (first[on_gpu].gpus, first[on_cpu].gpus) == (1, 0)
    assert (on_gpu in second, on_cpu in second) == (False, True)


@pytest.mark.parametrize(("pinned_bytes", "warned"), [(3.7e9, True), (2e8, False), (None, False)])
def test_ffcv_with_large_pictures_comes_with_a_warning(pinned_bytes, warned):
    choice = {"store": "ffcv", "encoding": "original", "engine": "ffcv", "batch_size": 64}
    rows = pd.DataFrame(
        [choice | {"ffcv_pinned_bytes": pinned_bytes}, choice | {"batch_size": 512, "ffcv_pinned_bytes": 9e9}]
    )
    assert ["pins at least 3.7 GB" in each for each in gpu_cautions(choice, rows)] == [True] * warned
