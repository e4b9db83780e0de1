import torch

from feedbench.studies.advice.consumer import own_device
from feedbench.studies.advice.ranks import ENDED, Rank


def test_each_rank_takes_a_gpu_of_its_own(monkeypatch, tmp_path):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 3)
    assert [own_device(Rank(number, 4, [], tmp_path)).index for number in range(4)] == [0, 1, 2, 0]


def test_ranks_wait_for_each_other_but_not_for_one_that_has_ended(tmp_path):
    first, second, third = (Rank(number, 3, [], tmp_path) for number in range(3))
    first.reach("free0")
    second.reach("free0")
    assert not first.all_reached("free0")
    third.reach(ENDED)
    assert first.all_reached("free0")
    assert not first.all_reached("paced0")
