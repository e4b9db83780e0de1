from types import SimpleNamespace

import numpy as np
import pytest

from feedbench.fitting.collectives import Piecewise
from feedbench.fitting.rank_counts import Curve, Layout
from feedbench.fitting.schedules import Step
from feedbench.studies.network.findings import tell
from feedbench.studies.network.layers import Layers
from feedbench.studies.network.scenarios import Contention, Scenario, Sparsification


def told(device):
    """Of a table with one tensor of 100 MB, and a log of large messages only."""
    step, layout = Step(np.array([10**8]), np.array([25 * 10**6]), np.array([0.1]), 0.1), Layout(2, 2)
    curves = [Curve("log", name, layout, Piecewise.line(0, 1e-9), (3e7, 1e9)) for name in ("all_reduce", "all_gather")]
    settings = SimpleNamespace(model="t.csv", layers="t.csv", batch_size=None, own_network=True, own_model=True)
    notes = tell(settings, Scenario(Layers(["a"], step, step), curves, layout, Sparsification(0.01, 1e-12)), [], device)
    return notes.findings, notes.warnings


def test_the_verdict_on_top_k_says_when_its_messages_are_smaller_than_any_timed():
    (dense, _, sparse), warned = told("Some GPU")
    assert "extrapolated" not in dense
    assert "would save" in sparse
    assert "extrapolated to messages outside the timed 30 MB to 1 GB" in sparse
    assert not warned


def test_top_k_timed_on_a_cpu_beside_a_table_of_layers_is_pointed_out():
    (warning,) = told("CPU, 2 threads")[1]
    assert "network.topk_constant" in warning


def scenario(error, beta=1e-9, alpha=0.0, sparse=None, contention=None):
    """Two tensors of 400 kB, which DDP's default sends together. They are ready after 1 ms and 2 ms."""
    step, layout = Step(np.full(2, 4 * 10**5), np.full(2, 10**5), np.array([1e-3, 2e-3]), 2e-3), Layout(2, 2)
    cost = Piecewise.line(alpha, beta)
    curves = [Curve("log", name, layout, cost, error=error) for name in ("all_reduce", "all_gather")]
    return Scenario(Layers(["a", "b"], step, step), curves, layout, sparse, contention)


@pytest.mark.parametrize(
    ("given", "verdict"),
    [
        ({"error": 0.2}, "pays"),
        ({"error": 0.2, "contention": Contention(0.2, 0, 1)}, "undecided"),
        ({"error": 0.01, "alpha": 0.8e-3}, "pays"),
        ({"error": 0.2, "alpha": 0.8e-3}, "undecided"),
        ({"error": 0.2, "alpha": 0.1}, "does not pay"),
    ],
)
def test_a_cap_is_recommended_only_if_it_pays_whatever_the_timings_error(given, verdict):
    # Sending the first tensor early gains 1 ms, or its whole time if that is less, and costs a second α.
    found = scenario(**given)
    assert (found.bucket_verdict, found.cap_mb is not None) == (verdict, verdict == "pays")


@pytest.mark.parametrize(("error", "verdict"), [(0.01, "pays"), (0.2, "undecided")])
def test_top_k_is_undecided_within_the_timings_error(error, verdict):
    # Dense, the last message adds 0.4 ms. Selecting from both tensors adds 0.3 ms, and sending them next to nothing.
    found = scenario(error, sparse=Sparsification(0.001, 0.15e-3 / (10**5 * np.log2(10**5))))
    assert found.verdicts["topk_per_layer"] == verdict


def test_the_efficiency_has_the_range_of_the_timings_error():
    row = scenario(0.25).scaling_row()
    assert [row[f"efficiency{end}"] for end in ("_low", "", "_high")] == pytest.approx(
        [2 / (2 + 0.4 * factor) for factor in (1.5, 1, 1 / 1.5)]
    )
