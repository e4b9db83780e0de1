from dataclasses import replace
from itertools import product

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from feedbench.fitting import schedules, sparsity
from feedbench.fitting.collectives import Piecewise, Segment
from feedbench.fitting.schedules import MIB, Step
from feedbench.fitting.sparsity import SparseCosts

LINK = Piecewise.line(2, 0.01)


def step_of(sizes, ready_s, **times):
    return Step(np.array(sizes), np.array(sizes) // 4, np.array(ready_s, float), float(max(ready_s)), **times)


@st.composite
def cases(draw, most):
    layers = draw(st.lists(st.tuples(st.integers(0, 3 * MIB), st.floats(0, 5)), min_size=1, max_size=most))
    starts = sorted({0, *draw(st.lists(st.integers(1, 8 * MIB), max_size=2))})
    cost = Piecewise(tuple(Segment(at, draw(st.floats(0, 4)), draw(st.floats(0, 3)) / MIB) for at in starts))
    contention = draw(st.sampled_from([0, 0, 0.1, 0.5, 1]))
    step = step_of([size for size, _ in layers], np.cumsum([gap for _, gap in layers]), contention=contention)
    return replace(step, backward_s=step.backward_s + draw(st.sampled_from([0, 0, 3]))), cost


def brute_force(step, cost):
    """The shortest iteration over all partitions, with a simulation of its own."""
    lines = [(each.from_bytes, each.alpha_s, each.beta_s_per_byte) for each in cost.segments]
    times = []
    for closes in product((False, True), repeat=len(step.bytes) - 1):
        held = free = hidden = 0
        for size, ready, close in zip(step.bytes.tolist(), step.ready_s.tolist(), (*closes, True), strict=True):
            held += size
            if close:
                _, alpha, beta = max(line for line in lines if line[0] <= held)
                start = max(free, ready)
                free, held = start + (alpha + beta * held if held else 0), 0
                hidden += max(min(free, step.backward_s) - start, 0)
        times.append(max(free, step.backward_s) + step.contention * hidden)
    return min(times)


@settings(max_examples=150)
@given(cases(most=10))
def test_the_optimum_equals_a_brute_force_over_all_partitions(case):
    step, cost = case
    found = schedules.simulate(step, cost, schedules.optimum(step, cost))
    assert found.iteration_s == pytest.approx(brute_force(step, cost))


@pytest.mark.parametrize("contention", [0, 0.3, 0.7])
def test_the_optimum_of_ten_layers_equals_the_brute_force(contention):
    for seed in range(25):
        random = np.random.default_rng(seed)
        step = step_of(random.integers(0, 300, 10), np.cumsum(random.exponential(2, 10)), contention=contention)
        cost = Piecewise(tuple(Segment(at, random.uniform(0, 2), random.uniform(0, 0.02)) for at in (0, 150, 500)))
        found = schedules.simulate(step, cost, schedules.optimum(step, cost))
        assert found.iteration_s == pytest.approx(brute_force(step, cost))


@settings(max_examples=100)
@given(cases(most=40))
def test_no_dense_schedule_beats_the_optimum(case):
    step, cost = case
    sweep = schedules.sweep_caps(step, cost)
    named = schedules.dense_schedules(step, cost, schedules.recommend_cap(sweep))
    assert all(named["optimum"].iteration_s <= each.iteration_s + 1e-9 for each in (*named.values(), *sweep.values()))


def test_dense_schedules_worked_by_hand():
    step = step_of([100, 100, 100], [1, 2, 8], forward_s=4, update_s=1)
    times = {name: each.iteration_s - 5 for name, each in schedules.dense_schedules(step, LINK, None).items()}
    # A tensor takes 3 alone, and all take 5 together. The first two are sent before the third is ready.
    assert times == pytest.approx(
        {"no_overlap": 17, "per_layer": 11, "mg_wfbp": 11, "optimum": 11}
        | dict.fromkeys(("one_bucket", "ddp_default", "ddp_recommended"), 13)
    )


@pytest.mark.parametrize(("second", "ends"), [(2.9, [2, 3]), (3, [1, 2, 3])])
def test_mg_wfbp_merges_when_the_wait_is_less_than_alpha(second, ends):
    assert schedules.mg_wfbp(step_of([100, 100, 100], [1, second, 8]), LINK) == ends


def test_mg_wfbp_counts_the_wait_from_when_the_link_is_free():
    # The first tensor is sent from 1 to 13, so the second starts at 13, less than α before the third.
    assert schedules.mg_wfbp(step_of([1000, 100, 100], [1, 4, 14]), LINK) == [1, 3]


def test_empty_tensors_cost_nothing():
    assert schedules.simulate(step_of([0, 100, 0], [1, 2, 3]), LINK, [1, 2, 3]).iteration_s == 5


def test_copies_and_contention_lengthen_the_iteration():
    step = step_of([100, 100], [1, 6]).with_copies(np.array([0.5, 0.25]))
    assert schedules.simulate(step, LINK, [1, 2]).iteration_s == 6.75 + 3 + 0.75
    assert schedules.simulate(replace(step, contention=0.5), LINK, [1, 2]).iteration_s == 10.5 + 0.5 * 3


@pytest.mark.parametrize(("cap", "limits"), [(None, [MIB, 25 * MIB]), (25, [25 * MIB]), (0.25, [MIB // 4])])
def test_ddp_buckets_are_those_of_torch(cap, limits):
    import torch

    counts = [65536, *(2 ** np.random.default_rng(0).integers(4, 22, 80)).tolist()]
    tensors = [torch.empty(count, device="meta") for count in counts]
    buckets, _ = torch.distributed._compute_bucket_assignment_by_size(tensors, limits)
    ends = schedules.ddp_buckets(step_of([4 * count for count in counts], range(len(counts))), cap)
    assert ends == [bucket[-1] + 1 for bucket in buckets]


def test_the_recommended_cap_follows_the_network():
    step = step_of([4 * MIB] * 10, np.arange(1, 11))
    costs = (Piecewise.line(0, 0.25 / MIB), Piecewise.line(50, 0), Piecewise.line(1e-4, 0))
    assert [schedules.recommend_cap(schedules.sweep_caps(step, cost)) for cost in costs] == [4, 40, None]


def test_selection_and_exchange_worked_by_hand():
    costs = SparseCosts(LINK, 4, 0.5)
    assert [costs.selection_s(values) for values in (0, 1, 1024)] == [0, 0, 5120]
    # 1,000 values at a tenth are 1,600 bytes from four ranks, twice.
    assert costs.exchange_s(1000, 0.1) == pytest.approx(36)
    assert costs.exchange_s(1000, 0) == costs.exchange_s(0, 0.1) == replace(costs, ranks=1).exchange_s(1000, 0.1) == 0


def test_the_selection_constant_is_fitted_on_relative_error():
    assert sparsity.fit_selection([16, 1024], [128, 20480]) == pytest.approx((2, 0))
    # The work per second is 1 and 2, so s = 3/5, which is 40% and 20% off.
    assert sparsity.fit_selection([2, 4], [2, 4]) == pytest.approx((0.6, 0.3))


def test_selection_holds_up_the_backward_pass():
    step, costs = step_of([64, 64], [1, 9]), SparseCosts(Piecewise.line(1, 1 / 64), 2, 1 / 64)
    # Selecting from 16 values takes 1, and exchanging half of them 2·(1 + 1).
    timeline = sparsity.simulate_sparse(step, costs, [1, 2], 0.5)
    assert (timeline.messages, timeline.iteration_s) == ([(2, 6), (11, 15)], 15)
    assert sparsity.simulate_sparse(step, costs, [1, 2], 0).iteration_s == 9


@pytest.mark.parametrize(("wait", "ends"), [(1.4, [2]), (1.6, [1, 2])])
def test_omgs_merges_when_the_saving_exceeds_the_wait_and_the_extra_selection(wait, ends):
    # Merging saves 2α = 2, and selecting takes 2.5 instead of 1 + 1.
    costs = SparseCosts(Piecewise.line(1, 1 / 64), 2, 1 / 64)
    assert sparsity.omgs(step_of([64, 64], [1, 1 + wait]), costs, 0.5) == ends


def test_the_hidden_density_follows_the_compute_that_is_left():
    step, costs = step_of([4000, 4000, 4000, 0, 4000], [0, 22, 42, 50, 50]), SparseCosts(LINK, 2, 0)
    densities, hidden = sparsity.hidden_densities(step, LINK, costs)
    # Dense takes 42, and density ρ takes 4 + 160ρ, of the 50, 28, 8 and 0 that are left.
    assert densities == pytest.approx([1, 0.15, 0.025, 1, 0.001])
    assert hidden.tolist() == [True, True, True, True, False]
    assert sparsity.simulate_adaptive(step, LINK, costs).iteration_s == pytest.approx(42 + 28 + 8 + 4.16)
