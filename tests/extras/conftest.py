import pytest
from s3 import s3_server
from s3_proxy import s3_proxy


@pytest.fixture(scope="session")
def s3(tmp_path_factory):
    with s3_server(tmp_path_factory.mktemp("minio")) as server:
        yield server


@pytest.fixture
def bucket(s3):
    """The Url of a new, empty bucket."""
    return s3.new_bucket()


@pytest.fixture
def proxy(s3):
    with s3_proxy(s3.port) as started:
        yield started
