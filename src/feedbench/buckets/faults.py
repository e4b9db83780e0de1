"""What a store's client raises, as one line of a kind that callers can tell apart; and retrying what may pass."""

import concurrent.futures.thread  # noqa: F401 (its exit handler must be registered first, so that it runs last)
import logging
import random
import threading
import time
from collections.abc import Callable
from typing import TypeVar

from feedbench.errors import UserError, one_line
from feedbench.urls import USUAL_PLACES

T = TypeVar("T")
_FIRST_PAUSE_S, _LONGEST_PAUSE_S, _QUIET_S = 0.1, 5.0, 3.0
_TRY_AGAIN = (408, 429)
# Python waits for its thread pools before it runs `atexit`, and must not wait for a server that is away.
_exiting = threading.Event()
threading._register_atexit(_exiting.set)  # type: ignore[attr-defined]
_telling, _told_at = threading.Lock(), -float("inf")


class BucketError(UserError):
    """The store cannot be used as it is."""


class MissingObjectError(BucketError):
    """The object does not exist."""


class MissingBucketError(MissingObjectError):
    """Nor does its bucket."""


class DeniedError(BucketError):
    """S3 also answers so for a missing object, to those who may not list the bucket."""


class ChangedObjectError(BucketError):
    """The object is no longer the one that was listed."""


class AwayError(BucketError):
    """The server failed or did not answer, which may pass."""


def changed(url: str) -> ChangedObjectError:
    return ChangedObjectError(f"{url}: this object changed after it was listed; run again to list it afresh.")


def _reply(error: BaseException | None) -> tuple[int | None, str]:
    """The HTTP status and S3's code, wherever the clients keep them."""
    while error is not None:
        response = getattr(error, "response", None)
        if isinstance(response, dict):
            return response.get("ResponseMetadata", {}).get("HTTPStatusCode"), response.get("Error", {}).get("Code", "")
        for status in (getattr(each, name, None) for each in (error, response) for name in ("status", "status_code")):
            if isinstance(status, int):
                return status, ""
        error = error.__cause__
    return None, ""


def explained(url: str, error: Exception) -> BucketError:
    scheme = url.partition("://")[0]
    if scheme.startswith("http") and isinstance(error, FileNotFoundError) and isinstance(error.__cause__, Exception):
        error = error.__cause__  # fsspec calls every failure of a web server a missing file.
    kind, cause, (status, code) = type(error).__name__, one_line(error).rstrip("."), _reply(error)
    if isinstance(error, ImportError):
        cure = "run FEEDBENCH_EXTRAS=s3 ./run (or feedbench install s3)" if scheme in ("s3", "s3a") else cause
        return BucketError(f"{url}: the client for {scheme}:// is not installed; {cure}.")
    if code == "NoSuchBucket":
        return MissingBucketError(f"{url}: no such bucket; check the URL, and the endpoint in storage_options.")
    if isinstance(error, FileNotFoundError | NotADirectoryError) or status in (404, 410):
        return MissingObjectError(f"{url}: no such object; check the URL, and the endpoint in storage_options.")
    if "Credential" in kind or kind == "ProfileNotFound":
        return BucketError(f"{url}: no credentials were found; {USUAL_PLACES}, or set anon for a public bucket.")
    if isinstance(error, PermissionError) or status in (401, 403):
        return DeniedError(f"{url}: access is denied; check your credentials, and the bucket's policy.")
    if status == 416:
        return changed(url)
    if isinstance(error, TypeError | ValueError) or kind == "ParamValidationError":
        return BucketError(f"{url}: the client refuses this URL or storage_options ({cause}).")
    if scheme == "file" or (status and 300 <= status < 500 and status not in _TRY_AGAIN and code != "RequestTimeout"):
        return BucketError(f"{url}: the store refuses the request ({cause}).")
    return AwayError(f"{url}: the server failed or stayed away ({cause})")


def _tell(error: AwayError, deadline_s: float) -> None:
    """Once, however many requests are waiting."""
    global _told_at
    with _telling:
        if time.monotonic() > _told_at + deadline_s:
            _told_at = time.monotonic()
            logging.getLogger("feedbench").warning("feedbench: %s; retrying for up to %.0f s", error, deadline_s)


def retried(request: Callable[[], T], deadline_s: float) -> T:
    """Repeats a request that raises AwayError, until that many seconds after its first attempt."""
    started, pause = time.monotonic(), _FIRST_PAUSE_S
    while True:
        try:
            return request()
        except AwayError as error:
            waited = time.monotonic() - started
            if _QUIET_S < waited < deadline_s:
                _tell(error, deadline_s)
            # SystemRandom leaves the training's generator alone, and keeps equally seeded ranks out of step.
            if waited >= deadline_s or _exiting.wait(pause * random.SystemRandom().uniform(0.5, 1)):
                raise AwayError(
                    f"{error} for {waited:.0f} s; run again later, or raise retry_s in storage_options."
                ) from None
        pause = min(2 * pause, _LONGEST_PAUSE_S)
