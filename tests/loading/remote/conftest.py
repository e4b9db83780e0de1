import pytest
from cached import noise_export


@pytest.fixture(scope="module")
def exports(tmp_path_factory):
    folder = tmp_path_factory.mktemp("exports")
    return lambda store="hdf5_packed": noise_export(folder, store)
