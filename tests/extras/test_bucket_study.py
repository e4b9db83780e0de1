import json
from contextlib import chdir

import pytest
from in_process import InProcess
from s3 import s3_server, upload_folder

from feedbench.studies.bucket.study import EXPORT_LINK, LITDATA, LOCAL, OBJECTS, SHARDS, SOURCE_LINK
from feedbench.workflow.planning.bucket import plan_bucket
from feedbench.workflow.planning.dataset import plan_sample


def measured(folder, server, **config):
    run = InProcess(folder, effort="quick", loaders={"size": 32}, storage_options=server.options, **config)
    with chdir(folder):
        plan_bucket(run.plan, plan_sample(run.plan, run.dataset, run.filtered))
    table = run.table("bucket.csv", ("epoch",))
    link = json.loads(run.path("tables/bucket.csv").with_name("link.json").read_text())
    return table, link


def test_a_source_alone_is_only_read(images, bucket, proxy, tmp_path):
    table, link = measured(tmp_path / "run", proxy, images=str(upload_folder(images, bucket)))
    assert {each.method for each in proxy.requests} <= {"GET", "HEAD"}
    assert table.loc[table["status"] == "ok", "reader"].tolist() == [SOURCE_LINK, OBJECTS, OBJECTS]
    assert "set export.dir to a URL" in table["status"].iloc[-1]
    assert (link["source_samples_per_s"], link["export_bytes_per_s"]) == (
        pytest.approx(table["samples_per_s"][0], rel=1e-3),
        None,
    )


def test_trial_shards_go_below_the_export_folder_and_are_removed(images, tmp_path):
    with s3_server(tmp_path / "minio", tls=True) as server:  # LitData refuses plain HTTP.
        bucket = server.new_bucket()
        (bucket / "exports/mine").write(b"1")
        table, link = measured(tmp_path / "run", server, images=str(images), export={"dir": f"{bucket}/exports"})
        assert list(bucket.objects()) == ["exports/mine"]
    assert set(table["status"]) == {"ok"}
    assert set(table["reader"]) == {EXPORT_LINK, SHARDS, LOCAL, OBJECTS, LITDATA}
    assert link["export_bytes_per_s"] > 0
