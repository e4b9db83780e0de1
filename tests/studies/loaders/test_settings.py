"""A checkpoint copies settings that it has read back into new tasks, whose digests must not depend on that."""

import json

import pytest
from pydantic import TypeAdapter, ValidationError

from feedbench.loading.engines.settings import Settings
from feedbench.settings import as_plain
from feedbench.studies.loaders.trial import Candidate, Turn

OPTIONS = {"pipeline": "train", "size": 224, "interpolation": "auto", "transform": None, "seed": 0}
NAMES = {"store": "hdf5", "encoding": "raw", "engine": "torch", "function": None}


def read_back(kind, plain):
    return as_plain(TypeAdapter(kind).validate_python(plain))


@pytest.mark.parametrize(("seconds", "text"), [(2, "2"), (2.0, "2.0")])
def test_seconds_stay_whole_or_fractional(seconds, text):
    assert json.dumps(read_back(Turn, as_plain(Turn(seconds)))["seconds"]) == text


@pytest.mark.parametrize(("more", "hdf5"), [({}, {}), ({"start_method": None}, {"chunk_cache": None, "swmr": False})])
def test_an_absent_option_stays_absent_and_a_null_one_null(more, hdf5):
    plain = NAMES | {"options": OPTIONS | more, "hdf5": hdf5}
    assert read_back(Candidate, plain) == plain


def test_an_undeclared_option_is_not_dropped_silently():
    with pytest.raises(ValidationError, match="prefetch"):
        read_back(Candidate, NAMES | {"options": OPTIONS, "hdf5": {"prefetch": 4}})
    with pytest.raises(TypeError, match="prefetch"):
        Settings.from_options(1, 0, read_back(Candidate, NAMES | {"options": {"prefetch": 4}, "hdf5": {}})["options"])
