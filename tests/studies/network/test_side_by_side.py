from itertools import islice

import numpy as np
import pytest

from feedbench.fitting.collectives import Piecewise
from feedbench.fitting.rank_counts import Curve, Layout
from feedbench.fitting.schedules import Step
from feedbench.studies.network.layers import Layers
from feedbench.studies.network.scenarios import Scenario
from feedbench.studies.network.side_by_side import RankGroup, time_side_by_side


def turns(rank, own_s, others_s):
    """Two rounds of warming up and three that count, each of one, two and four ranks."""
    own, others = iter(own_s), iter(others_s * 5)
    group = RankGroup(rank, (2, 4), lambda values: [max(values[0], next(others)), 0.0])
    running = time_side_by_side(lambda: {"update": next(own)}, group, seconds=0)
    assert list(islice(running, 15)) == [None] * 15
    with pytest.raises(StopIteration) as end:
        next(running)
    assert next(own, None) is None
    return end.value.value


def test_a_step_side_by_side_takes_as_long_as_the_slowest_ranks():
    alone, slowdowns = turns(0, [99] * 6 + [10, 11, 12] * 3, [0, 15, 5])
    assert alone == [{"update": 10}] * 3
    assert slowdowns == {2: 1.5, 4: 1.2}


def test_a_rank_rests_while_fewer_are_timed_and_neighbours_never_speed_a_step_up():
    assert turns(2, [30] * 5, [10, 9, 12])[1] == {2: 1, 4: 3}


def test_neighbours_slow_the_ranks_but_not_the_one_that_they_are_compared_with():
    step = Step(np.array([100]), np.array([25]), np.array([4.0]), 4, forward_s=2, update_s=1)
    curves = [Curve("loopback", "all_reduce", Layout(2, 1), Piecewise.line(2, 0.01))]
    one, two = (Scenario(Layers(["a"], step, step), curves, Layout(n, 1), slowdown=2).scaling_row() for n in (1, 2))
    assert (one["iteration_s"], one["efficiency"]) == (7, 1)
    assert (two["iteration_s"], two["efficiency"]) == pytest.approx((2 * 7 + 3, 7 / 17))
