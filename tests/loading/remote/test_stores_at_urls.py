"""Stores other than S3: a real web server on loopback, and stand-ins for the clients of Azure and the Hub."""

import io
import threading
import zipfile
from contextlib import chdir, contextmanager
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import fsspec
import pandas as pd
import pytest
from cached import COUNT, delivered, noise_export
from fsspec.implementations.memory import MemoryFileSystem
from in_process import InProcess
from pictures import make_class_folders

from feedbench import open_loader
from feedbench.buckets import BucketError, ChangedObjectError, Url
from feedbench.errors import UserError
from feedbench.files import files_under


@contextmanager
def web_server(folder, ranges=True, fault=lambda: None):
    """Python's own, which answers a folder with a page and knows no ranges."""
    pytest.importorskip("aiohttp")

    class Handler(SimpleHTTPRequestHandler):
        def __init__(self, *arguments):
            super().__init__(*arguments, directory=folder)

        def send_head(self):
            if status := fault():
                return self.send_error(status)
            file = folder / self.path.lstrip("/")
            if not (ranges and "Range" in self.headers and file.is_file()):
                return super().send_head()
            first, last = map(int, self.headers["Range"].removeprefix("bytes=").split("-"))
            content = file.read_bytes()[first : last + 1]
            self.send_response(206)
            self.send_header("Content-Range", f"bytes {first}-{last}/{file.stat().st_size}")
            self.send_header("Content-Length", len(content))
            self.send_header("Last-Modified", self.date_time_string(file.stat().st_mtime))
            self.end_headers()
            return io.BytesIO(content)

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.socket.listen(128)
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()


@pytest.fixture(scope="module")
def published(tmp_path_factory):
    root = tmp_path_factory.mktemp("published")
    files = sorted(make_class_folders(root / "data/photos", per_class=2).rglob("*.jpg"))
    with zipfile.ZipFile(root / "data/all.zip", "w") as archive:
        for file in files:
            archive.write(file, file.relative_to(root / "data"))
    images = [{"bytes": file.read_bytes(), "path": f"https://host/{file.name}?Signature=hush"} for file in files]
    pd.DataFrame({"image": images, "label": [file.parent.name for file in files]}).to_parquet(root / "data/all.parquet")
    return root


def manifest(run):
    return pd.read_parquet(run.path("tables/manifest.parquet"))[["path", "label", "status", "checksum"]]


@pytest.mark.parametrize(("name", "ranges"), [("all.zip", True), ("all.zip", False), ("all.parquet", True)])
def test_a_file_below_a_web_page_reads_as_on_a_disk(published, tmp_path, name, ranges):
    local = manifest(InProcess(tmp_path / "local", images=str(published / "data" / name)))
    with web_server(published, ranges) as url:
        pd.testing.assert_frame_equal(manifest(InProcess(tmp_path / "remote", images=f"{url}/data/{name}")), local)
    assert local["status"].tolist() == ["kept"] * 6
    assert not local["path"].str.contains("hush").any()


def test_a_web_folder_is_refused_with_the_cure(published, tmp_path):
    with web_server(published) as url, pytest.raises(UserError, match="give the URL of an archive"):
        InProcess(tmp_path, images=f"{url}/data/photos")


def test_an_export_loads_from_a_web_server_that_fails_for_a_while(tmp_path):
    noise_export(tmp_path, "hdf5_packed")
    faults = []
    with web_server(tmp_path, fault=lambda: faults and faults.pop()) as url:
        faults += [503] * 4  # fsspec takes any failure of `info` for a missing file.
        assert Url(f"{url}/hdf5_packed/feedbench.json").exists()
        loader = open_loader(f"{url}/hdf5_packed", cache_dir=tmp_path / "cache", size=8, fields=["index", "padding"])
        faults += [503] * 40
        assert sorted(delivered(loader)) == list(range(COUNT))
        faults += [503] * 99
        with pytest.raises(BucketError, match=r"stayed away \(.*503.*\) for \d+ s; .*retry_s"):
            Url(f"{url}/hdf5_packed/feedbench.json", {"retry_s": 0}).read()


def test_a_table_of_signed_urls_is_refused_without_repeating_them(published, tmp_path):
    paths = ["photos/ant/0_000.jpg", "https://host/a.jpg?X-Amz-Signature=hush"]
    pd.DataFrame({"path": paths, "label": "ant"}).to_csv(tmp_path / "list.csv")
    with chdir(tmp_path), pytest.raises(UserError, match="path 2 is a URL with a password or a signature") as caught:
        InProcess(tmp_path / "run", images=str(tmp_path / "list.csv"), source={"root": str(published / "data")})
    assert "hush" not in str(caught.value)
    assert not [file for file in files_under(tmp_path / "run") if b"hush" in file.read_bytes()]


class Hosted(MemoryFileSystem):
    """As with ftp:// or az://container@account, the host goes to the client and is no part of a path."""

    protocol = "hosted"

    def __init__(self, host, **options):
        super().__init__(**options)
        self.store, self.pseudo_dirs, self.host = {}, [""], host

    @staticmethod
    def _get_kwargs_from_urls(url):
        return {"host": url.split("/")[2]}

    @classmethod
    def _strip_protocol(cls, path):
        return "/" + path.split("/", 3)[3].rstrip("/") if "://" in path else path

    def _tagged(self, details, quote):
        tag = self.cat_file(details["name"]).hex() if details["type"] == "file" else ""
        own = {"etag": quote + tag + quote} if self.host == "azure" else {"blob_id": tag}
        return {key: details[key] for key in ("name", "size", "type")} | own

    def info(self, path, **options):
        return self._tagged(super().info(path, **options), '"')

    def find(self, path, **options):
        return {name: self._tagged(MemoryFileSystem.info(self, name), "") for name in self.store}


fsspec.register_implementation("hosted", Hosted, clobber=True)


def test_each_host_has_its_own_client():
    first, second = Url("hosted://one/a/b"), Url("hosted://two/a/b")
    first.write(b"1")
    second.write(b"2")
    assert (first.read(), second.read()) == (b"1", b"2")


@pytest.mark.parametrize("host", ["azure", "hub"])
def test_an_object_is_known_by_what_its_store_has_for_an_etag(host):
    (file := Url(f"hosted://{host}/a/b")).write(b"1")
    stamp = file.parent.objects()["b"].stamp
    assert file.read(stamp=stamp) == b"1"
    file.write(b"2")
    with pytest.raises(ChangedObjectError):
        file.read(stamp=stamp)
