from types import SimpleNamespace

import numpy as np

from feedbench.fitting.collectives import Piecewise
from feedbench.fitting.rank_counts import Curve, Layout
from feedbench.fitting.schedules import Step
from feedbench.studies.network.findings import tell
from feedbench.studies.network.layers import Layers
from feedbench.studies.network.scenarios import Scenario, Sparsification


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
