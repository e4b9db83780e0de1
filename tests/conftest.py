import os
import sys
from pathlib import Path

import pytest
from hypothesis import settings
from hypothesis.internal.conjecture import providers
from pictures import make_class_folders
from workflows import SnakemakeWorkspace, Workspace

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")
# It would also draw the constants of whichever modules the tests before had imported, and so differ from run to run.
providers._get_local_constants = lambda: providers._local_constants


def pytest_collection_modifyitems(items):
    """The longest files start first, so that parallel workers end together."""
    longest = ("test_cache.py", "test_report.py", "test_failures.py")
    items.sort(key=lambda item: longest.index(item.path.name) if item.path.name in longest else len(longest))


@pytest.fixture(autouse=True)
def _as_in_a_new_process():
    """A process delivers no shuffled epoch twice, so a test's batches would depend on the tests before it."""
    if loader := sys.modules.get("feedbench.loading.loader"):
        loader._SPENT.clear()


@pytest.fixture
def workspace(tmp_path):
    return Workspace(tmp_path / "work")


@pytest.fixture
def snakemake_workspace(tmp_path):
    return SnakemakeWorkspace(tmp_path / "work")


@pytest.fixture
def images(tmp_path):
    """24 small JPEG files in three class folders."""
    return make_class_folders(tmp_path / "images")


@pytest.fixture(scope="session")
def real_data():
    """A folder of real inputs, which are not part of the project. The architecture page lists what it holds."""
    folder = os.environ.get("FEEDBENCH_REAL_DATA")
    if not folder:
        pytest.skip("FEEDBENCH_REAL_DATA is not set")
    return Path(folder).absolute()
