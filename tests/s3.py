"""A real S3 server (MinIO) on loopback, for tests/extras and benchmarks/."""

import os
import shutil
import socket
import ssl
import subprocess
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from http.client import HTTPConnection, HTTPSConnection
from itertools import count
from pathlib import Path
from unittest import mock

from feedbench.buckets import Url

KEY, SECRET = "dummy-access-key", "dummy-secret-7f3a9c1e5b"
_numbers = count()


def client_environment(endpoint: str) -> dict[str, str]:
    """Keeps every AWS client away from the user's own credentials, and from any address but this one."""
    return {
        "AWS_ENDPOINT_URL": endpoint,
        "AWS_ACCESS_KEY_ID": KEY,
        "AWS_SECRET_ACCESS_KEY": SECRET,
        "AWS_DEFAULT_REGION": "us-east-1",
        "AWS_EC2_METADATA_DISABLED": "true",
        "AWS_CONFIG_FILE": os.devnull,
        "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
        "NO_PROXY": "127.0.0.1",
        "no_proxy": "127.0.0.1",
        "LITDATA_DISABLE_VERSION_CHECK": "1",
    }


@dataclass(frozen=True)
class S3Server:
    port: int
    certificate: Path | None = None

    @property
    def endpoint(self) -> str:
        return f"http{'s' * bool(self.certificate)}://127.0.0.1:{self.port}"

    @property
    def options(self) -> dict[str, str]:
        return {"endpoint_url": self.endpoint}

    def new_bucket(self) -> Url:
        bucket = Url(f"s3://bucket-{next(_numbers)}", self.options)
        bucket.file_system.mkdir(bucket.key)
        return bucket


def upload_folder(folder: Path, prefix: Url) -> Url:
    files = [file for file in folder.rglob("*") if file.is_file()]
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda file: (prefix / file.relative_to(folder).as_posix()).write(file.read_bytes()), files))
    return prefix


def certify(folder: Path) -> Path:
    """A certificate for 127.0.0.1, where MinIO looks for one."""
    folder.mkdir(parents=True)
    request = (
        "openssl req -x509 -newkey rsa:2048 -nodes -days 2 -subj /CN=127.0.0.1 -keyout private.key -out public.crt"
    )
    extensions = " -addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=critical,CA:FALSE"
    subprocess.run((request + extensions).split(), cwd=folder, check=True, capture_output=True)
    return folder / "public.crt"


def _is_ready(server: S3Server) -> bool:
    connection = HTTPConnection("127.0.0.1", server.port, timeout=5)
    if server.certificate:
        trust = ssl.create_default_context(cafile=server.certificate)
        connection = HTTPSConnection("127.0.0.1", server.port, timeout=5, context=trust)
    try:
        connection.request("GET", "/minio/health/cluster")
        return connection.getresponse().status == 200
    except OSError:
        return False
    finally:
        connection.close()


@contextmanager
def s3_server(folder: Path, tls: bool = False) -> Iterator[S3Server]:
    """Meanwhile this process and its children have `client_environment`. FEEDBENCH_MINIO names the program."""
    program = os.environ.get("FEEDBENCH_MINIO") or shutil.which("minio")
    if not program:
        raise FileNotFoundError("minio is not installed; ./check extras installs it")
    with socket.create_server(("127.0.0.1", 0)) as free:
        server = S3Server(free.getsockname()[1], certify(folder / ".minio/certs") if tls else None)
    settings = {"ROOT_USER": KEY, "ROOT_PASSWORD": SECRET, "UPDATE": "off", "BROWSER": "off", "CALLHOME_ENABLE": "off"}
    environment = {f"MINIO_{name}": value for name, value in settings.items()}
    (folder / "data").mkdir(parents=True)
    command = [program, "server", "--quiet", "--address", f"127.0.0.1:{server.port}", str(folder / "data")]
    with (folder / "log.txt").open("w") as log:
        process = subprocess.Popen(
            command, env=environment | {"HOME": str(folder), "PATH": os.defpath}, stdout=log, stderr=log
        )
    try:
        deadline = time.monotonic() + 120
        while not _is_ready(server):
            if process.poll() is not None or time.monotonic() > deadline:
                raise RuntimeError(f"minio did not start: {(folder / 'log.txt').read_text()}")
            time.sleep(0.1)
        others = {name: value for name, value in os.environ.items() if not name.startswith("AWS_")}
        others |= dict.fromkeys(("AWS_CA_BUNDLE", "SSL_CERT_FILE"), str(server.certificate)) if tls else {}
        with mock.patch.dict(os.environ, others | client_environment(server.endpoint), clear=True):
            yield server
    finally:
        process.kill()
        process.wait()
