import pytest
import torch
from scipy.stats import norm

from feedbench.studies.network import selection
from feedbench.studies.network.gradients import profile
from feedbench.studies.network.settings import GradientSettings
from feedbench.studies.training.config import TrainingConfig
from feedbench.studies.training.settings import model_settings


def normal(count, mean=0.0):
    """The exact quantiles of a normal distribution."""
    return torch.tensor(norm.ppf((torch.arange(count).double() + 0.5) / count, mean))


def test_top_k_keeps_the_largest_magnitudes():
    assert sorted(selection.top_k(torch.tensor([1.0, -7, 3, 0, 5]), 0.4).tolist()) == [1, 4]


def test_k_is_rounded_down_but_at_least_one():
    cases = ((1999, 0.001), (10, 0.001), (100, 0.29), (10, 0), (0, 0.5))
    assert [selection.wanted_count(*case) for case in cases] == [1, 1, 29, 0, 0]


@pytest.mark.parametrize("select", selection.SELECTORS.values())
def test_nothing_is_selected_from_nothing_or_at_no_density(select):
    assert len(select(torch.zeros(0), 0.1)) == len(select(normal(100), 0)) == 0


@pytest.mark.parametrize("mean", [0, 50, -50])
def test_gaussian_k_keeps_both_tails_whatever_the_mean(mean):
    assert selection.gaussian_k(normal(1000, mean), 0.01).tolist() == [*range(5), *range(995, 1000)]


def test_gaussian_k_halves_a_threshold_that_keeps_too_few():
    # σ = √(2/5) and Φ⁻¹(0.95) = 1.645, so 1.04 keeps none, 0.52 keeps all four, and 0.78 is the third and last try.
    assert selection.gaussian_k(torch.tensor([1.0, -1, 1, -1, 0, 0, 0, 0, 0, 0]), 0.1).tolist() == [0, 1, 2, 3]


def test_gaussian_k_raises_a_threshold_that_keeps_too_many():
    # σ = √(104/20) and Φ⁻¹(0.95) = 1.645, so 3.75 keeps four where two are wanted, and 5.63 keeps two.
    assert selection.gaussian_k(torch.tensor([6.0, -6, 4, -4] + [0] * 16), 0.1).tolist() == [0, 1]


@pytest.mark.parametrize(("density", "kept"), [(0.8, 6170), (0.7, 1336), (0.05, 456), (0.02, 456), (0.01, 26)])
def test_the_sigma_rule_keeps_what_lies_beyond_its_width(density, kept):
    # Outside 0.5σ, 1.5σ, 2σ and 3σ lie 61.71%, 13.36%, 4.55% and 0.27%.
    assert len(selection.sigma_rule(normal(10_000, 3), density)) == pytest.approx(kept, abs=2)


def test_the_profile_lists_used_gradients_from_the_last_layer_to_the_first(tmp_path):
    (tmp_path / "profiled_net.py").write_text(
        "from torch import nn\n"
        "def make():\n"
        "    net = nn.Sequential(nn.Linear(6, 5), nn.Linear(5, 4, bias=False), nn.Linear(4, 3, bias=False))\n"
        "    net[0].bias.requires_grad = False\n"
        "    net.spare = nn.Parameter(net[0].bias.clone())\n"
        "    return net\n"
    )
    model = model_settings(TrainingConfig(model=f"{tmp_path}/profiled_net.py:make", input_shape=[6]))
    settings = GradientSettings(model, [], 2, "sgd", "cpu", threads=1, densities=[0.5], seconds=0, timeout_s=60)
    results = list(filter(None, profile(settings)))
    found = dict(results)
    assert [(row["name"], row["bytes"]) for row in found["layers"]] == [
        ("2.weight", 48),
        ("1.weight", 80),
        ("0.weight", 120),
    ]
    assert "such as spare" in found["warning"]
    exact = next(row for kind, row in results if kind == "selection" and row["method"] == "top_k")
    assert exact["achieved_density"] == 0.5
    assert 0.5 < exact["energy_kept"] <= 1
