from functools import partial

import pytest
import torch
from studies_in_process import StudiesInProcess

from feedbench.measuring.processes import ForkedProcess, ran_out_of_memory
from feedbench.studies.training.config import TrainingConfig
from feedbench.studies.training.settings import model_settings
from feedbench.studies.training.steps import forward_with
from feedbench.studies.workload.models import build_workload
from feedbench.studies.workload.settings import CudaTuning
from feedbench.studies.workload.tuning import tune
from feedbench.workflow.markers import read_marker

BRIEF = {"methods": ["baseline"], "batch_sizes": [2], "repeats": 1, "seconds": 0.001}


@pytest.fixture(autouse=True)
def _backends_as_they_were():
    cudnn, matmul = torch.backends.cudnn, torch.backends.cuda.matmul
    before = cudnn.benchmark, cudnn.allow_tf32, matmul.allow_tf32
    yield
    cudnn.benchmark, cudnn.allow_tf32, matmul.allow_tf32 = before


@pytest.mark.skipif(torch.cuda.is_available(), reason="there is a GPU")
@pytest.mark.parametrize("stage", ["profile_training", "profile_gradients", "measure_collectives"])
def test_what_fell_back_to_the_cpu_is_measured_again_by_the_next_run(tmp_path, monkeypatch, stage):
    (tmp_path / "layers.csv").write_text("bytes,backward_s\n4000,0.1\n")
    start = partial(StudiesInProcess, tmp_path, 2, effort="quick", training=BRIEF, network={"layers": "layers.csv"})
    run = start()
    (task,) = (each for each in run.plan.tasks if each.stage == stage)
    run.make(task)
    monkeypatch.chdir(tmp_path)
    assert "a GPU that torch cannot use" in read_marker(task).warnings[0]
    assert task in start().plan.tasks
    assert read_marker(task) is None


def test_only_a_plan_for_a_gpu_depends_on_the_tuning(tmp_path):
    def keys(gpus, **training):
        tasks = StudiesInProcess(tmp_path, gpus, training=training).plan.tasks
        return {task.key for task in tasks if task.stage.startswith("profile")}

    assert keys(0) == keys(0, tf32=False)
    assert keys(1).isdisjoint(keys(1, tf32=False))
    assert model_settings(TrainingConfig(), gpu=True).tuning == CudaTuning(True, True, True)


@pytest.mark.parametrize("method", ["baseline", "ckpt", "quantize"])
def test_a_tuned_model_is_channels_last_and_has_the_same_loss(method):
    workload = build_workload(model_settings(TrainingConfig()), "cpu")
    batch = workload.batch(4)
    plain = workload.loss(batch).item()
    tune(workload.model, CudaTuning(True, True, True), lambda: workload.loss(batch))
    assert (torch.backends.cudnn.benchmark, torch.backends.cuda.matmul.allow_tf32) == (True, True)
    assert all(weight.grad is None for weight in workload.model.parameters())
    assert workload.model[0](batch[0]).is_contiguous(memory_format=torch.channels_last)
    (loss := forward_with(method, workload, "cpu", None)(batch)).backward()
    assert loss.item() == pytest.approx(plain, rel=1e-4)


def test_a_model_that_cannot_run_channels_last_is_left_as_it_was():
    model = torch.nn.Conv2d(3, 4, 3)

    def loss():
        return model(torch.ones(2, 3, 8, 8)).view(2, -1).sum()

    tune(model, CudaTuning(False, True, False), loss)
    assert model.weight.is_contiguous()
    assert not torch.backends.cudnn.allow_tf32
    loss().backward()


def test_cudnn_finding_no_engine_counts_as_out_of_memory():
    def step():
        yield
        raise RuntimeError("FIND was unable to find an engine to execute this computation after trying 0 plans.")

    with ForkedProcess(step, timeout_s=60) as process:
        list(process)
    assert ran_out_of_memory(process.status)
