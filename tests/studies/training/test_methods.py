import gc
from dataclasses import replace

import pytest
import torch
from torch import nn

from feedbench.errors import UserError
from feedbench.studies.training.checkpointing import add_checkpoints, repeated_blocks
from feedbench.studies.training.config import TrainingConfig
from feedbench.studies.training.saved_activations import SwapFile, quantize, stowing, swap_to_host
from feedbench.studies.training.settings import model_settings
from feedbench.studies.training.steps import Training, cpu_allocations, forward_with
from feedbench.studies.workload.models import Workload, build_workload


@pytest.fixture(autouse=True)
def _one_thread():
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    yield
    torch.set_num_threads(threads)


@pytest.fixture(autouse=True)
def _no_collection():
    """An earlier test's tensors would count as released, whenever the collector happened to free them."""
    gc.disable()
    yield
    gc.enable()


def convnet(**config):
    return build_workload(model_settings(TrainingConfig(**config)), "cpu")


def regression(model, *shape):
    return Workload(
        "net", model, lambda size: torch.randn(size, *shape), lambda batch: (model(batch) - 1).pow(2).mean()
    )


def transformer():
    layers = [nn.TransformerEncoderLayer(64, 4, 256, dropout=0.0, batch_first=True) for _ in range(3)]
    return regression(nn.Sequential(*layers, nn.Linear(64, 1)), 32, 64)


def plain_chain():
    layers = [layer for _ in range(9) for layer in (nn.Conv1d(16, 16, 3), nn.ReLU(inplace=True))]
    return regression(nn.Sequential(*layers), 16, 128)


def step(make, method, folder):
    """The bytes that the forward pass leaves allocated, and the gradients."""
    torch.manual_seed(0)
    workload, losses = make(), []
    forward, batch = forward_with(method, workload, "cpu", folder), workload.batch(16)
    held = cpu_allocations(lambda: losses.append(forward(batch)))[-1]
    losses[0].backward()
    return held, torch.cat([weight.grad.flatten() for weight in workload.model.parameters()])


@pytest.mark.parametrize("make", [convnet, transformer, plain_chain, lambda: convnet(precision="bfloat16")])
@pytest.mark.parametrize(("method", "share", "error"), [("ckpt", 0.4, 1e-6), ("quantize", 0.6, 0.03), ("swap", 0.2, 0)])
def test_each_method_holds_less_memory_and_gives_the_baselines_gradients(make, method, share, error, tmp_path):
    (plain_held, expected), (held, gradients) = step(make, "baseline", tmp_path), step(make, method, tmp_path)
    assert 0 < held < share * plain_held
    assert (gradients - expected).norm() <= error * expected.norm()
    assert list(tmp_path.iterdir()) == []


def finished(steps):
    try:
        while True:
            next(steps)
    except StopIteration as end:
        return end.value


def test_allocations_are_counted_to_the_byte():
    def work():
        first, second = torch.empty(1000), torch.empty(500)
        del first, second

    assert cpu_allocations(work) == [0, 4000, 6000, 2000, 0]


def test_the_peak_counts_weights_gradients_and_the_optimizers_state(tmp_path, brief):
    (tmp_path / "one_wide_layer.py").write_text("import torch\ndef make(): return torch.nn.Linear(1000, 1000)\n")
    model = model_settings(TrainingConfig(model=f"{tmp_path}/one_wide_layer.py:make", input_shape=[1000]))
    result = finished(Training(replace(brief, model=model), "cpu", "baseline").turn(2, 0))
    assert result["peak_memory_bytes"] == pytest.approx(3 * 4e6, rel=0.01)


def test_a_peak_does_not_depend_on_the_batch_sizes_before_it(brief):
    fresh, used = (Training(brief, "cpu", "baseline") for _ in range(2))
    finished(used.turn(16, 0))
    assert finished(used.turn(2, 0))["peak_memory_bytes"] == finished(fresh.turn(2, 0))["peak_memory_bytes"]


def test_the_first_steps_at_each_batch_size_are_not_timed(brief, monkeypatch):
    seen = set()

    def step(self, batch):
        new = len(batch[0]) not in seen
        seen.add(len(batch[0]))
        return 100 if new else 1

    monkeypatch.setattr(Training, "_step", step)
    training = Training(brief, "cpu", "baseline")
    rows = [finished(training.turn(size, 2.5)) for size in (2, 4, 2)]
    assert [(row["step_time_s"], row["steps"]) for row in rows] == [(1, 3)] * 3


@pytest.mark.parametrize("values", [torch.linspace(-3, 5, 2048), torch.logspace(-12, 1, 2048), torch.full([2048], 7.0)])
def test_quantising_keeps_the_sign_and_errs_by_half_a_step(values):
    restored = quantize(values)()
    assert torch.equal(restored > 0, values > 0)
    assert (restored - values).abs().max() <= (values.max() - values.min()) / 500 + 1e-4


def test_a_swapped_tensor_comes_back_with_its_memory_layout(tmp_path):
    values = torch.randn(4, 8, 6, 6).to(torch.bfloat16, memory_format=torch.channels_last)
    for stow in (SwapFile(tmp_path).stow, swap_to_host):
        restored = stow(values)()
        assert torch.equal(restored, values)
        assert restored.stride() == values.stride()


def test_swapping_from_a_gpu_runs_out_of_memory_before_the_host_does(monkeypatch):
    monkeypatch.setattr("feedbench.studies.training.steps.free_memory_bytes", lambda: 2**14)
    workload = regression(nn.Linear(8, 256), 8)
    forward = forward_with("swap", workload, "cuda", None)
    # A sample leaves 1 KiB for the backward pass, and each step has the whole room.
    assert all(forward(workload.batch(16)).requires_grad for _ in range(2))
    with pytest.raises(MemoryError):
        forward(workload.batch(17))


def test_weights_and_the_batch_stay_and_a_shared_activation_is_stowed_once():
    model, stowed = nn.Sequential(nn.Linear(64, 128), nn.ReLU(), nn.Linear(128, 64)), []
    with stowing(lambda tensor: stowed.append(tensor.shape) or swap_to_host(tensor), exact=True):
        model(torch.randn(32, 64))
    assert stowed == [(32, 128)]


def test_the_blocks_of_a_resnet_are_found_inside_its_stages():
    with torch.device("meta"):
        from torchvision.models import resnet50

        assert [type(block).__name__ for block in repeated_blocks(resnet50())] == ["Bottleneck"] * 16


def test_named_modules_are_recomputed_and_a_wrong_name_gets_a_hint():
    workload, calls = convnet(), []
    for place, block in enumerate(workload.model[0]):
        block[0].register_forward_pre_hook(lambda *_, place=place: calls.append(place))
    add_checkpoints(workload.model, ["0.[12]"])
    workload.loss(workload.batch(2)).backward()
    assert calls == [0, 1, 2, 3, 4, 5, 2, 1]
    with pytest.raises(UserError, match='did you mean "Block"'):
        add_checkpoints(workload.model, ["Blok"])


def test_a_block_whose_input_list_grows_later_is_recomputed_from_what_it_saw(tmp_path):
    from torchvision.models import DenseNet

    def densenet():
        return regression(DenseNet(8, (3, 3), 16, num_classes=4), 3, 32, 32)

    assert torch.allclose(step(densenet, "ckpt", tmp_path)[1], step(densenet, "baseline", tmp_path)[1])
