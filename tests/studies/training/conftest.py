import pytest

from feedbench.studies.training.config import TrainingConfig
from feedbench.studies.training.settings import ProfileSettings, model_settings


@pytest.fixture
def brief():
    """The settings of the shortest profile of the built-in network."""
    return ProfileSettings(
        model=model_settings(TrainingConfig()),
        device="cpu",
        gpu=False,
        optimizer="sgd",
        methods=["baseline"],
        checkpoint_modules=None,
        swap_dir=None,
        batch_sizes=[2],
        sizes=1,
        longest_step_s=None,
        repeats=1,
        most_repeats=1,
        seconds=0,
        seed=0,
        timeout_s=120,
    )
