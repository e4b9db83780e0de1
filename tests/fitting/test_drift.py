import numpy as np
import pytest

from feedbench.fitting.drift import without_drift


def test_a_machine_that_speeds_up_in_mid_round_leaves_the_points_in_proportion():
    true = np.array([1.0, 2, 3, 4, 5, 6, 7])
    points, rounds = np.tile(list("abcdefg"), 5), np.repeat(range(5), 7)
    seconds = np.tile(true, 5) * np.where(np.arange(35) < 17, 3, 1)
    assert np.median(seconds.reshape(5, 7), axis=0).tolist() == [3, 6, 9, 4, 5, 6, 7]
    assert np.median(without_drift(points, rounds, seconds).reshape(5, 7), axis=0) == pytest.approx(true)


def test_a_few_points_keep_their_own_scatter():
    assert without_drift(["a", "a", "a"], [0, 1, 2], [1, 2, 4]) == pytest.approx([1, 2, 4])
    assert len(without_drift([], [], [])) == 0
