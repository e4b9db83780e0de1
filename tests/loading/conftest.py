from functools import cache

import pytest
from exports import KEPT, export, make_marked


@pytest.fixture(scope="session")
def marked(tmp_path_factory):
    """Gives the export of the marked pictures in a store. Copy it before changing it."""
    root = tmp_path_factory.mktemp("marked")
    table = make_marked(root / "images")
    return cache(lambda store="hdf5_packed": export(root / "work", table, store, source={"keep": KEPT}))
