import pytest
from datasets_as_published import TREE, parquet_shards, verified_baseline, webdataset_shards, write_tar, write_zip

from feedbench.studies.loaders import baselines


@pytest.mark.parametrize(
    ("write", "name"),
    [
        (parquet_shards, "pyarrow"),
        (webdataset_shards, "webdataset"),
        (lambda path: write_zip(path.with_suffix(".zip"), TREE), "archive"),
        (lambda path: write_tar(path.with_suffix(".tgz"), TREE, "w:gz"), "archive"),
    ],
)
def test_a_containers_stock_reader_delivers_the_sample(write, name, tmp_path, monkeypatch):
    monkeypatch.setattr(baselines, "library_version", lambda _: None)  # As where `datasets` is not installed.
    assert verified_baseline(write(tmp_path / "pets"), tmp_path / "work") == name
