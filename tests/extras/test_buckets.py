import multiprocessing

import pytest

from feedbench.buckets import BucketError, ChangedObjectError, MissingObjectError, Url

DATA = bytes(range(256)) * 40
IMPATIENT = {"retry_s": 0, "config_kwargs": {"read_timeout": 0.3, "retries": {"total_max_attempts": 1}}}


@pytest.fixture
def stored(bucket, proxy):
    (bucket / "a/b c+ü.bin").write(DATA)
    return Url(f"{bucket}/a/b c+ü.bin", proxy.options)


def test_a_range_takes_one_request_and_is_checked_against_the_listing(bucket, stored, proxy):
    (bucket / "ab/other").write(b"1")
    ((name, info),) = (bucket / "a").objects().items()
    assert (name, info.size, stored.info()) == ("b c+ü.bin", len(DATA), info)
    proxy.requests.clear()
    assert (stored.read(3, 5, info.stamp), stored.read(stamp=info.stamp)) == (DATA[3:8], DATA)
    assert len(proxy.requests) == 2
    for replacement in (DATA[::-1], b"1"):
        stored.write(replacement)
        with pytest.raises(ChangedObjectError, match="changed after it was listed"):
            stored.read(3, 5, info.stamp)


@pytest.mark.parametrize("fault", [500, 503, "drop"])
def test_a_passing_fault_is_retried(stored, proxy, fault):
    proxy.fault = lambda request: fault if len(proxy.requests) == 1 else None
    assert (stored.read(), len(proxy.requests)) == (DATA, 2)


@pytest.mark.parametrize("fault", [403, 500, "drop", "stall", "silence"])
def test_a_lasting_fault_is_one_line(stored, proxy, fault):
    proxy.fault = lambda request: fault
    with pytest.raises(BucketError, match="access is denied" if fault == 403 else "failed or stayed away") as caught:
        Url(stored.url, proxy.options | IMPATIENT).read()
    assert str(caught.value).startswith(stored.url)
    assert "\n" not in str(caught.value)


def test_a_server_that_is_away_for_longer_than_its_client_tries_is_waited_for(stored, proxy):
    proxy.fault = lambda request: 500 if len(proxy.requests) <= 4 else None
    assert Url(stored.url, proxy.options | IMPATIENT | {"retry_s": 600}).read() == DATA


def test_the_requester_pays_for_a_range_also_with_an_older_s3fs(stored, proxy, monkeypatch):
    paying = Url(stored.url, proxy.options | {"requester_pays": True})
    # Releases before 2026 add only what the caller gives.
    monkeypatch.setattr(paying.file_system, "_get_s3_method_kwargs", lambda method, *_, **given: given)
    assert paying.read(3, 5) == DATA[3:8]
    assert proxy.requests[-1].payer == "requester"


def test_a_missing_bucket_is_not_an_empty_one(s3, bucket):
    assert (bucket / "nothing").objects() == {}
    with pytest.raises(MissingObjectError, match="no such bucket;"):
        Url("s3://absent/photos", s3.options).objects()


def test_a_forked_child_reads_through_its_own_connection(stored):
    assert stored.read() == DATA
    with multiprocessing.get_context("fork").Pool(1) as pool:
        assert pool.apply_async(stored.read).get(60) == DATA
    assert stored.read() == DATA
